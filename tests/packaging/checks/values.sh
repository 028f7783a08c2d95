# shellcheck shell=bash
# The chart's values: those that become settings of the server, and those that shape its pods.

# For each value that the server reads, samples that the chart must pass on (+) or refuse (-), as JSON.
SAMPLES=(
  '+ watchClaims false' '+ dryRun true' '+ protectBound false' '+ ipv6 false' '+ grpc.enabled false'
  '+ holdDeletes true' '+ claimMetrics true' '+ autogrow.labels ["cluster=a b"]' '- autogrow.labels ["cluster"]'
  '+ autogrow.prometheus "http://127.0.0.1:1/a"' '- autogrow.prometheus "prometheus:9090"'
  '+ provisioner "ceph.com/rbd"' '- provisioner "kubernetes.io/rbd"' '- provisioner " "'
  '+ trashPeriod "0"' '+ trashPeriod "1week 2days3h"' '+ trashPeriod "3650d"'
  '- trashPeriod "7"' '- trashPeriod "7D"' '- trashPeriod "-1d"' '- trashPeriod "9y 13M"' '- trashPeriod " "'
  '+ storageClasses ["fast, slow"]' '- storageClasses ["fast,"]'
  '+ csiConfigMap "ceph/config.v1"' '- csiConfigMap "ceph/.config"'
  '+ grpc.allowClients ["spiffe://a/b"]' '- grpc.allowClients [" "]'
  '+ grpc.readOnlyClients ["a"]' '- grpc.readOnlyClients ["a,,b"]'
  '+ ceph.monitors "[v2:127.0.0.1:1,v1:127.0.0.1:2] 127.0.0.1:3"' '- ceph.monitors "tcp://127.0.0.1:1"' '- ceph.monitors ","'
  '+ ceph.user "client.kube"' '- ceph.user "kube/admin"'
  '+ ceph.keySecret "other"' '- ceph.keySecret ""'
)

the_server_starts_with_every_value_that_the_chart_accepts() {
  prints "$(values_of_settings)" sampled_values
  local sample verdict name json etc spec values=$LAB_STATE/sample.json
  etc=$(pod_root sample)/etc
  mkdir -p "$etc/tls" "$etc/ceph"
  CEPH_CONF=/dev/null ceph-authtool --gen-print-key >"$etc/ceph/key"
  quietly openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca \
    -keyout "$etc/tls/ca.key" -out "$etc/tls/ca.crt"
  issue_certificate "$etc/tls" tls
  for sample in "${SAMPLES[@]}"; do
    read -r verdict name json <<<"$sample"
    jq -n --arg name "$name" --argjson value "$json" '{grpc: {enabled: true, tlsSecret: "tls"},
      ceph: {monitors: "127.0.0.1:1", keySecret: "ceph"}, autogrow: {prometheus: "http://127.0.0.1:1"}} |
      setpath($name | split("."); $value)' >"$values"
    if [[ $verdict == - ]]; then
      fails_with "${name##*.}" chart --values "$values"
      continue
    fi
    # It has no cluster to be ready for, and waits for the kubeconfig.
    spec=$(query_chart 'select(.kind == "Deployment").spec.template.spec | del(.containers[0].readinessProbe)' --values "$values")
    start_pod sample "$spec" KUBECONFIG="$LAB_STATE/absent"
    halt sample
  done
}

values_of_settings() { grep -oP 'Values\.\K[\w.]+' k8s/chart/templates/_settings.tpl | sort -u; }

sampled_values() { lines "${SAMPLES[@]}" | cut -d ' ' -f 2 | sort -u; }

POD_OPTIONS=(--values tests/packaging/checks/pod-values.yaml)

the_pods_can_be_fitted_to_the_network_and_the_nodes() {
  need_cluster
  install_chart "${POD_OPTIONS[@]}"
  kubectl -n rbd-sidecar get deployment,poddisruptionbudget,cronjob -o json | jq '.items | INDEX(.kind) |
    {server: .Deployment.spec, budget: .PodDisruptionBudget.spec, pods: [.Deployment.spec, .CronJob.spec.jobTemplate.spec | .template]}' \
    >"$LAB_STATE/pods.json"
  all_true "$LAB_STATE/pods.json" \
    '.pods | all(.metadata | .labels.tier == "1" and .annotations["k8s.v1.cni.cncf.io/networks"] == "rook-ceph/public")' \
    '.pods | all(.spec | .hostNetwork and .dnsPolicy == "ClusterFirstWithHostNet" and (.affinity | keys) == ["nodeAffinity"])' \
    '.pods | all(.spec.containers[0] | (.env | any(.name == "RBD_SIDECAR_CEPH_TIMEOUT")) and (.volumeMounts | any(.name == "conf")))' \
    '.pods | all(.spec.volumes | any(.configMap.name == "ceph-conf"))' \
    '.server.strategy.rollingUpdate.maxSurge == 0' \
    '[.budget.selector, .pods[0].spec.topologySpreadConstraints[0].labelSelector] == [.server.selector, .server.selector]' \
    '.pods[1].metadata.labels["app.kubernetes.io/name"] != .server.selector.matchLabels["app.kubernetes.io/name"]'
  fails_with podLabels chart --set 'podLabels.app\.kubernetes\.io/name=other'
  quietly helm uninstall rbd-sidecar --namespace rbd-sidecar
}

# Runs the CronJob's container. Its only credential is its ServiceAccount's token.
run_audit() { # [ARGUMENT...]
  local container words args token config=$LAB_STATE/audit.kubeconfig
  container=$(field '.spec.jobTemplate.spec.template.spec.containers[0]' -n rbd-sidecar cronjob/rbd-sidecar-audit)
  words=$(jq -er --arg program "$LAB_STATE/programs/rbd-sidecar" '(.env[] | "\(.name)=\(.value)"), $program, .args[]' <<<"$container")
  mapfile -t args <<<"$words"
  token=$(kubectl -n rbd-sidecar create token rbd-sidecar-audit)
  sed -E "s/token: \"[^\"]*\"/token: \"$token\"/" "$KUBECONFIG" >"$config"
  env -i CEPH_CONF=/dev/null KUBECONFIG="$config" "${args[@]}" "$@"
}

the_scheduled_audit_has_the_rights_it_needs_and_can_write_nothing() {
  need_cluster
  legacy_volume data
  install_chart --set 'audit.enabled=true,audit.extraArgs={--ignore=blocks-upgrade}' \
    --set 'secrets={kube-system/ceph-admin,default/ceph-user}'
  mentions 'Volumes: 1. Findings: 0. Unchecked: 0.' run_audit
  rbd resize --no-progress kube/data --size 2G
  fails_with size-mismatch run_audit
  # Those of its ClusterRole, and then that of its Role.
  prints "$(lines get list list)" query_chart '[select(.metadata.name == "rbd-sidecar-audit").rules[]?.verbs[]] | unique[]' \
    --set audit.enabled=true
  quietly helm uninstall rbd-sidecar --namespace rbd-sidecar
}
