# shellcheck shell=bash
# Runs a manifest's rbd-sidecar container without a kubelet: the server gets the container's
# arguments and variables, with its folders moved into the lab and its ports onto loopback.

declare -A HTTP_PORT GRPC_PORT
pods_started=0

pod_root() { echo "$LAB_STATE/pods/$1"; }

# --install-shim looks for the shim beside the server, as in the image.
install_programs() {
  mkdir "$LAB_STATE/programs"
  cp "${SIDECAR_BIN:?name the rbd-sidecar to test}" "$LAB_STATE/programs/rbd-sidecar"
  cp "${SHIM_BIN:?name the rbd-shim to test}" "$LAB_STATE/programs/rbd-shim"
}

sidecar() { env -i CEPH_CONF=/dev/null "$LAB_STATE/programs/rbd-sidecar" "$@"; }

start_pod() { # NAME POD_SPEC [VARIABLE=VALUE...]
  local name=$1 root container words args variables probe
  root=$(pod_root "$name")
  mkdir -p "$root"
  HTTP_PORT[$name]=$((LAB_PORT + 12 + 2 * pods_started++))
  GRPC_PORT[$name]=$((HTTP_PORT[$name] + 1))
  container=$(jq '.containers[] | select(.name == "rbd-sidecar")' <<<"$2" | sed -E \
    -e "s#/(run|etc)/rbd-sidecar#$root/\1#g" \
    -e "s#(0\.0\.0\.0|\\$\(NODE_IP\)):9928#127.0.0.1:${HTTP_PORT[$name]}#" \
    -e "s#0\.0\.0\.0:9927#127.0.0.1:${GRPC_PORT[$name]}#")
  words=$(jq -er '.args[]' <<<"$container")
  mapfile -t args <<<"$words"
  words=$(jq -r '"CEPH_CONF=/dev/null", (.env[]? | select(.value) | "\(.name)=\(.value)")' <<<"$container")
  mapfile -t variables <<<"$words"
  launch "$name" env -i RBD_SIDECAR_LISTEN="unix://$root/run/rbd.sock" \
    "${variables[@]}" "${@:3}" "$LAB_STATE/programs/rbd-sidecar" "${args[@]}"
  words=$(jq -er '.livenessProbe, .readinessProbe | values | .httpGet.path' <<<"$container")
  for probe in $words; do
    eventually ask_pod "$name" "$probe"
  done
}

# A replica of the installed Deployment, whose only credential is the ServiceAccount's token.
start_replica() { # NAME
  local spec
  spec=$(field .spec.template.spec -n rbd-sidecar deployment/rbd-sidecar)
  give_kubeconfig "$LAB_STATE/$1.kubeconfig"
  start_pod "$1" "$spec" KUBECONFIG="$LAB_STATE/$1.kubeconfig"
}

give_kubeconfig() { # FILE
  mkdir -p "$(dirname "$1")"
  make_kubeconfig "$1"
  as_root chown "$UID" "$1"
}

stop_pod() { # NAME
  local pid
  pid=$(<"$LAB_STATE/run/$1.pid")
  signal "$1" TERM
  eventually has_exited "$pid"
}

pod_log() { cat "$LAB_STATE/run/$1.log"; }

ask_pod() { curl -sS --fail-with-body --noproxy '*' "http://127.0.0.1:${HTTP_PORT[$1]}$2"; }

metric() { ask_pod "$1" /metrics | sed -n "s/^rbd_sidecar_$2 //p"; }

# Runs `rbd` as the pod's first container would find it, with the lab's credentials.
pod_rbd() { # NAME POD_SPEC ARGUMENT...
  local root path
  root=$(pod_root "$1")
  # Only the folders that the pod shares exist here.
  path=$(jq -r '.containers[0].env[] | select(.name == "PATH") | .value | split(":")[]' <<<"$2" |
    sed -n "s#^/run/rbd-sidecar#$root/run#p")
  env -i PATH="$path" RBD_SIDECAR_ENDPOINT="unix://$root/run/rbd.sock" \
    rbd "${@:3}" --pool kube --id kube -m "$LAB_MON" --key="$LAB_KEY"
}
