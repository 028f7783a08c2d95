# shellcheck shell=bash
# The manifests that add the sidecar to another program's pod.

# Compares a patched manifest with the one that kubeadm renders without patches.
leaves_the_controller_manager_alone() { # VERSION PATCH...
  { kubeadm_manifest "$1"; kubeadm_manifest "$@"; } | jq -s 'map(.spec) | {
    before: .[0], after: .[1], manager: .[1].containers[0], sidecar: .[1].containers[1],
    added: (.[1].volumes - .[0].volumes)}' >"$LAB_STATE/pod.json"
  all_true "$LAB_STATE/pod.json" \
    '[.after.containers[].name] == ["kube-controller-manager", "rbd-sidecar"]' \
    '(.after | del(.containers, .volumes)) == (.before | del(.containers, .volumes))' \
    '.after | has("initContainers") | not' \
    '.before.volumes - .after.volumes == []' \
    '(.manager | del(.env, .volumeMounts)) == (.before.containers[0] | del(.env, .volumeMounts))' \
    '.manager.volumeMounts - .before.containers[0].volumeMounts ==
      [{name: "rbd-sidecar", mountPath: "/run/rbd-sidecar", readOnly: true}]' \
    '.manager.env[] | select(.name == "PATH") | .value | endswith(":/run/rbd-sidecar/bin")' \
    '.sidecar | [.readinessProbe, .startupProbe, .lifecycle, .ports] | all(. == null)' \
    '.added | all(.emptyDir or .hostPath == {path: "/etc/kubernetes/rbd-sidecar", type: "DirectoryOrCreate"})' \
    '[.sidecar.volumeMounts[].name] - [.added[].name] == []' \
    '.sidecar.securityContext | .runAsNonRoot and .readOnlyRootFilesystem and .capabilities.drop == ["ALL"]'
}

the_kubeadm_patches_cannot_hold_back_the_controller_manager() {
  local version
  for version in 1.20.3 "$DEFAULT_KUBERNETES"; do
    need_kubernetes "$version" kubeadm
    leaves_the_controller_manager_alone "$version" "$SHIM_PATCH" "$WATCHER_PATCH"
    leaves_the_controller_manager_alone "$version" "$SHIM_PATCH"
    all_true "$LAB_STATE/pod.json" '.added | all(.emptyDir)'
  done
}

the_patches_can_be_applied_without_kubeadm() {
  local folder=$LAB_STATE/by-hand by_hand by_kubeadm
  local sorted='.spec | (.volumes, .containers[].volumeMounts, .containers[].env) |= sort_by(.name)'
  mkdir "$folder"
  kubeadm_manifest "$DEFAULT_KUBERNETES" >"$folder/kube-controller-manager.yaml"
  backup=$folder patches=k8s/kubeadm from_docs kubeadm patch-by-hand
  by_hand=$(to_json <"$folder/patched.yaml" | jq -S "$sorted")
  by_kubeadm=$(kubeadm_manifest "$DEFAULT_KUBERNETES" "$SHIM_PATCH" "$WATCHER_PATCH" | jq -S "$sorted")
  diff <(echo "$by_kubeadm") <(echo "$by_hand")
}

# The command lines of the controller manager and of the retired provisioner.
creates_and_trashes_through_the_shim() { # POD POD_SPEC
  eventually test -x "$(pod_root "$1")/run/bin/rbd"
  pod_rbd "$@" create "by-$1" --size 1024 --image-format 2 --image-feature layering
  prints "$(gibibytes 1)" image_size "by-$1"
  prints 'Watchers: none' pod_rbd "$@" status "by-$1"
  pod_rbd "$@" rm "by-$1"
  mentions "by-$1" rbd trash ls kube
}

the_patched_pod_needs_no_kubeconfig() {
  local spec
  spec=$(kubeadm_manifest "$DEFAULT_KUBERNETES" "$SHIM_PATCH" | jq .spec)
  start_pod shim "$spec"
  eventually ask_pod shim /readyz
  creates_and_trashes_through_the_shim shim "$spec"
  stop_pod shim
}

the_patched_pods_watcher_shares_the_charts_lease() {
  local spec
  spec=$(kubeadm_manifest "$DEFAULT_KUBERNETES" "$SHIM_PATCH" "$WATCHER_PATCH" | jq .spec)
  start_pod watcher "$spec"
  creates_and_trashes_through_the_shim watcher "$spec"
  fails_with kubernetes ask_pod watcher /readyz
  give_kubeconfig "$(pod_root watcher)/etc/kubeconfig"
  eventually ask_pod watcher /readyz
  prints 0 metric watcher leader
  stop_pod plain
  eventually prints 1 metric watcher leader
  prints lease.coordination.k8s.io/rbd-sidecar kubectl get leases -A --field-selector metadata.name=rbd-sidecar -o name
  request_size data 5
  eventually has_grown data 5
  stop_pod watcher
}

the_example_gives_a_provisioner_the_shim() {
  local spec
  quietly kubectl create deployment rbd-provisioner --image registry.invalid/rbd-provisioner
  quietly kubectl patch deployment rbd-provisioner --patch "$(<k8s/examples/beside-a-provisioner.yaml)"
  spec=$(field .spec.template.spec deployment/rbd-provisioner)
  start_pod example "$spec"
  creates_and_trashes_through_the_shim example "$spec"
  stop_pod example
}
