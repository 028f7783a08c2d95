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
    leaves_the_controller_manager_alone "$version" "$SHIM_PATCH" "$EXPANDER_PATCH"
    leaves_the_controller_manager_alone "$version" "$SHIM_PATCH"
    all_true "$LAB_STATE/pod.json" '.added | all(.emptyDir)'
  done
}

the_patches_can_be_applied_without_kubeadm() {
  local folder=$LAB_STATE/by-hand by_hand by_kubeadm
  local sorted='.spec | (.volumes, .containers[].volumeMounts, .containers[].env) |= sort_by(.name)'
  mkdir "$folder"
  kubeadm_manifest "$DEFAULT_KUBERNETES" >"$folder/kube-controller-manager.yaml"
  PATH=$(kubernetes_bin "$DEFAULT_KUBERNETES"):$PATH backup=$folder patches=k8s/kubeadm from_docs kubeadm patch-by-hand
  by_hand=$(to_json <"$folder/patched.yaml" | jq -S "$sorted")
  by_kubeadm=$(kubeadm_manifest "$DEFAULT_KUBERNETES" "$SHIM_PATCH" "$EXPANDER_PATCH" | jq -S "$sorted")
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
  need_cluster
  local spec
  spec=$(kubeadm_manifest "$DEFAULT_KUBERNETES" "$SHIM_PATCH" | jq .spec)
  start_pod shim "$spec"
  eventually ask_pod shim /readyz
  creates_and_trashes_through_the_shim shim "$spec"
  stop_pod shim
}

the_patched_pods_expander_shares_the_charts_lease() {
  need_cluster
  legacy_volume data
  install_chart
  start_replica deployed
  eventually prints 1 metric deployed leader
  local spec
  spec=$(kubeadm_manifest "$DEFAULT_KUBERNETES" "$SHIM_PATCH" "$EXPANDER_PATCH" | jq .spec)
  start_pod patched "$spec"
  eventually prints 'Watchers: none' pod_rbd patched "$spec" status data
  fails_with kubernetes ask_pod patched /readyz
  fails_with 'cannot tell who uses it' pod_rbd patched "$spec" rm data
  give_kubeconfig "$(pod_root patched)/etc/kubeconfig"
  eventually ask_pod patched /readyz
  prints 0 metric patched leader
  fails_with 'claim default/data is bound' pod_rbd patched "$spec" rm data
  creates_and_trashes_through_the_shim patched "$spec"
  stop_pod deployed
  eventually prints 1 metric patched leader
  prints lease.coordination.k8s.io/rbd-sidecar kubectl get leases -A --field-selector metadata.name=rbd-sidecar -o name
  request_size data 2
  eventually has_grown data 2
  no_request_was_forbidden
}

the_undo_removes_only_what_the_page_added() {
  local etc=$LAB_STATE/etc-kubernetes
  mkdir -p "$etc"/{patches,rbd-sidecar,manifests}
  touch "$etc"/{patches/etcd+strategic.yaml,rbd-sidecar/kubeconfig,manifests/kube-controller-manager.yaml}
  # The second patch is optional.
  cp "$SHIM_PATCH" "$etc/patches/"
  EDIT="s#/etc/kubernetes#$etc#g" quietly paste_from_docs kubeadm undo
  prints "$(lines manifests{,/kube-controller-manager.yaml} patches{,/etcd+strategic.yaml})" files_in "$etc"
}

files_in() { find "$1" -mindepth 1 -printf '%P\n' | LC_ALL=C sort; }

the_example_gives_a_provisioner_the_shim() {
  need_cluster
  local spec
  quietly kubectl create deployment rbd-provisioner --image registry.invalid/rbd-provisioner
  quietly kubectl patch deployment rbd-provisioner --patch "$(<k8s/examples/beside-a-provisioner.yaml)"
  spec=$(field .spec.template.spec deployment/rbd-provisioner)
  start_pod example "$spec"
  creates_and_trashes_through_the_shim example "$spec"
  stop_pod example
}
