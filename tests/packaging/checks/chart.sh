# shellcheck shell=bash
# What the chart renders, and what API servers make of it.

ALL_OPTIONS=(
  --set 'secrets={a/one,b/two}' --set provisioner=ceph.com/rbd --set csiConfigMap=ceph/config
  --set 'storageClasses={fast,slow}' --set 'extraArgs={--allow-pool=kube}' --set ipv6=true
  --set 'grpc.enabled=true,grpc.tlsSecret=tls,grpc.allowClients={backup}'
  --set 'holdDeletes=true,claimMetrics=true,autogrow.prometheus=http://prometheus.example'
  --set 'ceph.monitors=mon.example,ceph.keySecret=ceph'
  --set 'imagePullSecrets[0].name=registry,nodeSelector.disk=ssd,tolerations[0].operator=Exists'
)
OPERATOR_OPTIONS=(
  --set 'podMonitor.enabled=true,podMonitor.labels.release=watching'
  --set 'prometheusRule.enabled=true,prometheusRule.labels.release=watching'
)

chart() { # [HELM FLAG...]
  helm template rbd-sidecar k8s/chart --namespace rbd-sidecar --set image=test "$@" | to_json
}

query_chart() { chart "${@:2}" | jq -cr "$1"; } # FILTER [HELM FLAG...]

# One line for each right: NAMESPACE VERB RESOURCE NAME, with * for any.
rights() { # [HELM FLAG...]
  # shellcheck disable=SC2016 # jq's variable
  query_chart '(.metadata.namespace // "*") as $namespace | .rules[]? |
    "\($namespace) \(.verbs[]) \(.resources[]) \(.resourceNames | if length > 0 then .[] else "*" end)"' "$@" |
    LC_ALL=C sort -u
}

added_rights() { # HELM FLAG...
  local default chosen
  default=$(rights)
  chosen=$(rights "$@")
  LC_ALL=C comm -13 - <(echo "$chosen") <<<"$default"
}

the_chart_passes_lint() {
  quietly helm lint --strict k8s/chart --set image=test
  quietly helm lint --strict k8s/chart --set image=test "${ALL_OPTIONS[@]}" "${OPERATOR_OPTIONS[@]}"
}

install_yaml_is_what_the_chart_renders() {
  tests/packaging/render "$LAB_STATE/install.yaml"
  diff -u k8s/install.yaml "$LAB_STATE/install.yaml" || die "run tests/packaging/render"
}

mistaken_values_are_refused() {
  fails_with 'set image' chart --set image=
  fails_with dryrun chart --set dryrun=true
  fails_with secrets chart --set 'secrets={kube-system/}'
  fails_with secrets chart --set 'secrets={ceph-admin}'
  fails_with csiConfigMap chart --set csiConfigMap=ceph/
  fails_with 'above zero' chart --set holdDeletes=true,trashPeriod=0s
  fails_with keepRecords chart --set holdDeletes=true,keepRecords=false
  fails_with grpc.tlsSecret chart --set grpc.enabled=true
  fails_with ceph.keySecret chart --set ceph.monitors=mon.example
  fails_with 'need watchClaims' chart --set watchClaims=false,dryRun=true
  fails_with 'need watchClaims' chart --set 'watchClaims=false,storageClasses={fast}'
}

by_default_no_secret_is_granted() {
  prints "$(lines '* create events *' '* get persistentvolume'{claims,s}' *' \
    '* list '{nodes,persistentvolume{claims,s},pods,storageclasses}' *' \
    '* patch persistentvolume'{claims/status,s}' *' '* watch '{persistentvolume{claims,s},storageclasses}' *' \
    'rbd-sidecar create leases *' 'rbd-sidecar get leases rbd-sidecar' 'rbd-sidecar list configmaps *' \
    'rbd-sidecar update leases rbd-sidecar')" rights --set keepRecords=false
  local without
  without=$(rights --set keepRecords=false)
  prints "$(lines "$without" 'rbd-sidecar '{create,delete,get,patch}' configmaps *' | LC_ALL=C sort)" rights
  prints "$(rights --namespace kube-system --set keepRecords=false)" rights --namespace kube-system
}

each_option_adds_only_its_own_rights() {
  prints "$(lines 'a get secrets '{one,three} 'b get secrets two')" added_rights --set 'secrets={a/one,b/two,a/three}'
  prints '' added_rights --set 'secrets={}'
  prints "$(lines '* list volumesnapshotcontents *' 'ceph get configmaps config')" added_rights --set csiConfigMap=ceph/config
  prints "$(lines '* list volumesnapshotcontents *' 'rook get configmaps rook-ceph-csi-'{config,mapping-config})" \
    added_rights --set csiConfigMap=rook/rook-ceph-csi-config
  prints "$(lines '* '{create,delete}' persistentvolumes *' '* list endpoints ceph.com-rbd' \
    '* patch persistentvolumeclaims *')" added_rights --set provisioner=ceph.com/rbd
  prints '' added_rights --set claimMetrics=true
  prints "$(lines '* '{list,watch}' namespaces *')" added_rights --set holdDeletes=true
  prints "$(lines '* list '{namespaces,statefulsets}' *' '* patch persistentvolumeclaims *' '* watch '{namespaces,statefulsets}' *')" \
    added_rights --set autogrow.prometheus=http://prometheus.example
  prints '' rights --set watchClaims=false
  mentions 'patch persistentvolumes ' rights --set watchClaims=false,provisioner=ceph.com/rbd
  # A chart that does not render must not pass for one that adds no right.
  fails_with secrets added_rights --set 'secrets={ceph-admin}'
}

PROTECT_BOUND='.. | select(.name? == "RBD_SIDECAR_PROTECT_BOUND").value'

query_file() { to_json <"$2" | jq -r "$1"; } # FILTER YAML_FILE

every_manifest_with_a_controller_protects_bound_volumes() {
  prints true query_chart "$PROTECT_BOUND"
  prints true query_chart "$PROTECT_BOUND" --set watchClaims=false,provisioner=ceph.com/rbd
  prints false query_chart "$PROTECT_BOUND" --set protectBound=false
  # The server refuses the setting when no controller runs.
  prints '' query_chart "$PROTECT_BOUND" --set watchClaims=false
  local files file
  files=$(grep -lE 'WATCH_CLAIMS|PROVISIONER|--watch-claims|--provisioner' k8s/install.yaml k8s/{kubeadm,examples}/*.yaml)
  for file in $files; do prints true query_file "$PROTECT_BOUND" "$file"; done
}

the_operators_objects_fit_the_pods() {
  chart "${OPERATOR_OPTIONS[@]}" | jq -s --argjson rules "$(to_json <k8s/chart/alerts.yaml)" \
    'INDEX(.kind) | {pod: .Deployment.spec.template, monitor: .PodMonitor, rule: .PrometheusRule, $rules}' \
    >"$LAB_STATE/operator.json"
  all_true "$LAB_STATE/operator.json" \
    '.pod.metadata.labels == .monitor.spec.selector.matchLabels' \
    '.pod.metadata.labels[.monitor.spec.jobLabel] == "rbd-sidecar"' \
    '.pod.spec.containers[0].ports[0].name == .monitor.spec.podMetricsEndpoints[0].port' \
    '.rule.spec == .rules' \
    '[.monitor, .rule | .metadata.labels.release] == ["watching", "watching"]'
}

every_manifest_has_this_version_and_a_week_of_trash() {
  local version file
  version=$(sidecar --version | cut -d ' ' -f 2)
  prints "$version" sed -n 's/^appVersion: //p' k8s/chart/Chart.yaml
  for file in k8s/install.yaml "$SHIM_PATCH" k8s/examples/*; do
    mentions "image: \"?registry.invalid/rbd-sidecar:$version" cat "$file"
    mentions 'trash-period=7d|TRASH_PERIOD, value: "7d"' cat "$file"
  done
}

# Prints the verdict of the rbd-sidecar namespace on a pod made from a Deployment on standard input.
admit_pod() { # [JQ FILTER]
  jq "select(.kind == \"Deployment\") | .spec.template | ${1:-.} |
    {apiVersion: \"v1\", kind: \"Pod\", metadata: {name: \"trial\", namespace: \"rbd-sidecar\"}, spec}" |
    kubectl create --dry-run=server -f -
}

the_pods_meet_the_restricted_level() {
  need_cluster
  quietly kubectl apply -f k8s/install.yaml
  local deployment
  deployment=$(kubectl -n rbd-sidecar get deployment rbd-sidecar -o json)
  quietly admit_pod <<<"$deployment"
  fails_with 'violates PodSecurity "restricted' admit_pod 'del(.spec.securityContext)' <<<"$deployment"
  chart --kube-version "$DEFAULT_KUBERNETES" "${ALL_OPTIONS[@]}" | quietly admit_pod
  echo "$deployment" >"$LAB_STATE/deployment.json"
  all_true "$LAB_STATE/deployment.json" '.spec.replicas == 2' \
    '.spec.template.spec.containers[0] | .resources.limits.memory == "160Mi" and .securityContext.readOnlyRootFilesystem'
}

# Runs a command against a second API server, of another version.
on_kubernetes() ( # VERSION COMMAND...
  export LAB_STATE=$LAB_STATE/other LAB_PORT=$((LAB_PORT + 40))
  trap '"$LAB" down' EXIT
  LAB_KCM=off "$LAB" kube-up "$1"
  load_lab
  quietly "${@:2}"
)

old_api_servers_accept_the_manifests() {
  on_kubernetes 1.17.5 helm install rbd-sidecar k8s/chart --set image=test --set 'secrets={default/one}' \
    --set audit.enabled=true,disruptionBudget=true
  on_kubernetes 1.20.3 kubectl apply -f k8s/install.yaml
}
