# shellcheck shell=bash
# The alerts, the scrape configuration and the dashboard.

PROMETHEUS_VERSION=2.34.0
PROMETHEUS=$LAB_TOOLS/prometheus-$PROMETHEUS_VERSION

# Debian's Prometheus, which the lab has, is built without Kubernetes discovery.
need_upstream_prometheus() {
  [[ ! -x $PROMETHEUS/bin/prometheus ]] || return 0
  if conda_program >/dev/null; then
    from_conda "$PROMETHEUS" "prometheus=$PROMETHEUS_VERSION"
  else
    local base=https://github.com/prometheus/prometheus/releases/download/v$PROMETHEUS_VERSION name
    name=prometheus-$PROMETHEUS_VERSION.linux-$(dpkg --print-architecture)
    download "$base/$name.tar.gz" "$base/sha256sums.txt" "$PROMETHEUS/archive"
    mkdir -p "$PROMETHEUS/bin"
    tar -xzf "$PROMETHEUS/archive" -C "$PROMETHEUS/bin" --strip-components 1 "$name/prometheus"
  fi
}

alerts() { to_json <k8s/chart/alerts.yaml | jq -er ".groups[].rules[] | $1"; }

every_alert_passes_its_tests_and_has_a_remedy() {
  quietly promtool test rules k8s/monitoring/alerts.test.yaml
  local names name
  names=$(alerts .alert)
  for name in $names; do
    mentions "alertname: $name" cat k8s/monitoring/alerts.test.yaml
    mentions "\`$name\`" cat docs/monitoring.md
  done
}

has_data() { # QUERY
  curl -sS --noproxy '*' "http://127.0.0.1:$((LAB_PORT + 10))/api/v1/query" --data-urlencode "query=$1" |
    jq -e '., any(.data.result[]?; .value[1] != "NaN")'
}

# Prometheus finds the server through a Pod object that stands for the patched controller manager.
start_prometheus() { # POD
  need_upstream_prometheus
  kubeadm_manifest "$DEFAULT_KUBERNETES" "$SHIM_PATCH" | jq '.metadata.namespace = "default"' |
    quietly kubectl create -f -
  quietly kubectl patch pod kube-controller-manager --subresource status \
    -p '{"status": {"podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}}'
  sed "s/:9928/:${HTTP_PORT[$1]}/" k8s/monitoring/scrape.yaml | to_json |
    jq '.global.scrape_interval = "500ms" | .scrape_configs[0].kubernetes_sd_configs[0].kubeconfig_file = env.KUBECONFIG' \
      >"$LAB_STATE/prometheus.yaml"
  mkdir -p "$(pod_root prometheus)"
  launch prometheus "$PROMETHEUS/bin/prometheus" --config.file "$LAB_STATE/prometheus.yaml" \
    --storage.tsdb.path "$(pod_root prometheus)" --web.listen-address "127.0.0.1:$((LAB_PORT + 10))"
}

# A Prometheus that has found a replica of the chart.
start_monitoring() {
  need_cluster
  legacy_volume data
  need_room
  install_chart --set claimMetrics=true
  start_replica scraped
  start_prometheus scraped
  eventually has_data 'count(up{job="rbd-sidecar"}) == 1 and sum(up{pod="kube-controller-manager"}) == 1'
}

prometheus_finds_the_sidecar_and_has_data_for_every_panel_and_alert() {
  start_monitoring
  request_size data 2
  eventually has_grown data 2
  fails_with IMAGE_NOT_FOUND sidecar info kube/missing --endpoint "unix://$(pod_root scraped)/run/rbd.sock" \
    --monitors "$LAB_MON" --ceph-user kube --key-file "$LAB_STATE/ceph/kube.key"
  # Above the limit, so that a claim is stuck.
  request_size data 100000
  eventually has_data 'rbd_sidecar_claim_size_bytes{namespace="default", persistentvolumeclaim="data"}'
  dashboard_queries_have_data
  alerts_select_series_that_exist
}

dashboard_queries_have_data() {
  local queries query
  queries=$(jq -er '.panels[].targets[].expr | gsub("\\$__(range|rate_interval)"; "5m")' k8s/monitoring/dashboard.json)
  while read -r query; do
    eventually has_data "$query"
  done <<<"$queries"
}

# The unit tests invent their series, so they would not notice a renamed metric or reason.
alerts_select_series_that_exist() {
  local metrics reasons name
  metrics=$(alerts .expr | grep -Eo 'rbd_sidecar_[a-z_]+(\{[^}]*\})?' | sort -u)
  reasons=$(alerts .expr | grep -Eo '\b[A-Z_]{4,}\b' | sort -u)
  for name in $metrics; do eventually has_data "$name"; done
  for name in $reasons; do eventually has_data "rbd_sidecar_operations_total{outcome=\"$name\"}"; done
}
