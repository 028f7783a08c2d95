# shellcheck shell=bash
# The life of one mounted claim on the node. Each check builds on the one before.

kubelet_runs_the_patched_pod() {
  run_manager shim . "$SHIM_PATCH"
  eventually curl -fsS --noproxy '*' "http://$NODE:9928/readyz"
}

# Comes before any other call: a connection that is already open works without its monitor.
the_controller_manager_runs_while_ceph_is_away() {
  quietly kubectl -n kube-system create secret generic ceph-admin --type kubernetes.io/rbd --from-literal key="$LAB_KEY"
  quietly kubectl create secret generic ceph-user --type kubernetes.io/rbd --from-literal key="$LAB_KEY"
  "$LAB" signal mon-0 STOP
  new_claim late kubernetes.io/rbd
  eventually mentions persistentvolume-controller event_sources late ProvisioningFailed
  manager_works
  "$LAB" signal mon-0 CONT
  eventually prints Bound field .status.phase pvc/late
  prints 0 container_field rbd-sidecar restartCount
}

the_shim_deletes_into_the_trash() {
  local name
  name=$(image_of late)
  quietly kubectl delete pvc late --wait=false
  eventually mentions "$name" rbd trash ls kube
}

the_shim_provisions_a_claim_that_a_pod_mounts() {
  new_claim data kubernetes.io/rbd
  eventually prints Bound field .status.phase pvc/data
  start_writer
  say "    df shows $(mounted_mebibytes) MiB"
}

the_shim_grows_the_mounted_volume() { grows_to 2; }

the_mapped_image_cannot_be_deleted() {
  local name
  name=$(image_of data)
  local arguments=("$name" --pool kube --id kube -m "$LAB_MON" --key="$LAB_KEY")
  mentions "watcher=$NODE" in_manager rbd status "${arguments[@]}"
  fails_with 'exit code 16' in_manager rbd rm "${arguments[@]}"
  prints "$name" rbd ls kube
  data_is_intact
}

the_pods_expander_waits_for_its_kubeconfig() {
  run_manager expander . "$SHIM_PATCH" "$EXPANDER_PATCH"
  eventually mentions kubeconfig sidecar_log
  quietly helm install rbd-sidecar k8s/chart --namespace rbd-sidecar --create-namespace \
    --set replicas=0 --set 'secrets={kube-system/ceph-admin}'
  make_kubeconfig "$SHARE/kubernetes/rbd-sidecar/kubeconfig"
  eventually mentions $'\nrbd_sidecar_leader 1' curl -fsS --noproxy '*' "http://$NODE:9928/metrics"
  grows_to 3
  prints 0 container_field rbd-sidecar restartCount
}

the_controller_manager_runs_beside_a_crashing_sidecar() {
  run_manager crashing '.spec.containers[1].args += ["--no-such-flag"]' "$SHIM_PATCH" "$EXPANDER_PATCH"
  eventually mentions '^[2-9]' container_field rbd-sidecar restartCount
  manager_works
}

the_controller_manager_runs_when_the_image_cannot_be_pulled() {
  run_manager unpullable '.spec.containers[1].image = "localhost:1/missing:test"' "$SHIM_PATCH" "$EXPANDER_PATCH"
  eventually prints ImagePullBackOff container_field rbd-sidecar state.waiting.reason
  manager_works
}

without_the_shim_the_claim_is_stuck() {
  run_manager plain .
  request_size data 4
  eventually mentions 'executable file not found' kubectl get events --field-selector reason=VolumeResizeFailed
  prints 3Gi field .status.capacity.storage pvc/data
}

replicas_are_ready() {
  # shellcheck disable=SC2016 # jq's variable
  kubectl -n rbd-sidecar get deployment rbd-sidecar -o json | jq -e '.metadata.generation as $wanted | .status |
    ., .observedGeneration == $wanted and [.replicas, .updatedReplicas, .readyReplicas] == [2, 2, 2]'
}

# The lab has no scheduler.
place_replicas() {
  local pods pod
  pods=$(field '.items[*].metadata.name' -n rbd-sidecar pods --field-selector spec.nodeName=)
  for pod in $pods; do
    printf '%s\n' 'apiVersion: v1' 'kind: Binding' "metadata: {name: $pod}" "target: {name: $NODE}" |
      kubectl -n rbd-sidecar create -f -
  done
  replicas_are_ready
}

the_deployment_starts_as_a_dry_run() {
  quietly from_docs install helm-uninstall
  quietly kubectl label namespace rbd-sidecar pod-security.kubernetes.io/enforce=restricted
  image=$SIDECAR_IMAGE values=tests/packaging/checks/secret-values.yaml quietly from_docs install helm-install
  eventually place_replicas
  eventually mentions 'would.*default/data|default/data.*would' from_docs install logs
  prints "$(gibibytes 3)" image_size "$(image_of data)"
}

the_deployment_grows_the_mounted_volume() {
  quietly from_docs install helm-start
  eventually place_replicas
  has_reached 4 'the rollout'
  grows_to 5
  prints '0 0' field '.items[*].status.containerStatuses[0].restartCount' -n rbd-sidecar pods
}
