# shellcheck shell=bash
# A real Prometheus in a lab that has no node. Its rules stand in for a kubelet.

# Starts the daemon `figures`, which says that a file system of 1000 MiB is so full.
launch_figures() { # PORT NAMESPACE/CLAIM PERCENT
  local dir figure
  dir=$(mktemp -d -p "$LAB_STATE")
  echo '{global: {evaluation_interval: 1s}, rule_files: [rules.yaml]}' >"$dir/config.yaml"
  {
    printf '%s\n' 'groups:' '- name: kubelet' '  rules:'
    for figure in capacity=100 "used=$3" "available=$((100 - $3))"; do
      echo "  - {record: kubelet_volume_stats_${figure%=*}_bytes, expr: vector(${figure#*=} * 10 * 2^20),
      labels: {namespace: ${2%/*}, persistentvolumeclaim: ${2#*/}}}"
    done
  } >"$dir/rules.yaml"
  launch figures prometheus --config.file "$dir/config.yaml" --storage.tsdb.path "$dir/data" --web.listen-address "127.0.0.1:$1"
  await "the figures" has_figures "$1"
}

has_figures() { [[ $(promtool query instant "http://127.0.0.1:$1" kubelet_volume_stats_available_bytes) == *'=>'* ]]; }
