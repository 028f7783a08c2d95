# shellcheck shell=bash
# The blocks of the docs that delete something, pasted into a shell as a reader would.

DELETING='\b(delete|rm|remove|uninstall|purge|prune|scale|DeleteImage|allow-shrink)\b|"replicas": *0'

every_block_that_deletes_is_pasted_by_a_check() {
  local uses page name pasted=$LAB_STATE/pasted-blocks
  uses=$(sed -En "s/.* quietly paste_from_docs ([a-z-]+) ('([^']+)'|([a-z-]+))$/\1 \3\4/p" tests/packaging/checks/*.sh)
  while read -r page name; do
    doc_block "$page" "$name" | jq -Rs --arg page "$page" '{$page, text: rtrimstr("\n")}'
  done <<<"$uses" >"$pasted"
  prints '' untested_blocks "$pasted"
  mentions 'delete pvc' untested_blocks /dev/null
}

untested_blocks() { # FILE_OF_TESTED_BLOCKS
  doc_blocks | jq -r --arg deleting "$DELETING" --slurpfile tested "$1" '
    select((.language | IN("json", "yaml", "text") | not) and (.text | test($deleting))) |
    select({page, text} | IN($tested[]) | not) | "no check pastes this block of \(.page).md:\n\(.text)"'
}

# The claim staging/cache-db-0, which the recipes are about, and two bystanders: its sibling, and a claim of
# the same name in the namespace `default`. A mistake is as costly as in life: the StatefulSet deletes its
# claims when it is scaled down, and a provisioner then deletes their images.
set_the_scene() {
  need_cluster
  legacy_volume ours staging/cache-db-0
  legacy_volume sibling staging/cache-db-1
  legacy_volume namesake default/cache-db-0
  quietly kubectl patch pv ours sibling namesake -p '{"spec": {"persistentVolumeReclaimPolicy": "Delete"}}'
  quietly kubectl -n staging label pvc cache-db-0 team=storage
  quietly kubectl -n staging create -f - <<END
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: registry.invalid/db}]}}
  volumeClaimTemplates:
    - {metadata: {name: cache}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
END
  install_chart --set watchClaims=false,provisioner=ceph.com/rbd
  start_replica provisioner
  eventually prints "$(lines pod/db-{0,1})" kubectl -n staging get pods -o name
  bystanders_before=$(bystanders)
  export namespace=staging claim=cache-db-0 statefulset=db class=growing
  export PATH=$LAB_STATE/programs:$PATH
}

bystanders() {
  local facts='{.metadata.uid} {.metadata.deletionTimestamp} {.metadata.ownerReferences} {.status.phase}{"\n"}'
  kubectl -n staging get pvc cache-db-1 -o "jsonpath=$facts"
  kubectl -n default get pvc cache-db-0 -o "jsonpath=$facts"
  field '.items[*].spec.persistentVolumeReclaimPolicy' pv sibling namesake
}

nothing_is_lost() {
  eventually prints Bound field .status.phase -n staging pvc/cache-db-0
  prints 'ours storage' field '.spec.volumeName} {.metadata.labels.team' -n staging pvc/cache-db-0
  prints "$bystanders_before" bystanders
  prints "$(lines namesake ours sibling)" rbd ls kube
}

keep_the_volume_and_stop_the_pods() {
  quietly paste_from_docs expansion retain
  quietly paste_from_docs expansion stop-statefulset
  eventually prints '' kubectl -n staging get pods -o name
}

# Without this, the other checks here would prove little.
scaling_down_without_the_recipe_loses_the_images() {
  set_the_scene
  quietly kubectl -n staging scale statefulset db --replicas 0
  eventually prints namesake rbd ls kube
}

the_recipe_takes_back_a_mistyped_size() {
  set_the_scene
  quietly kubectl -n staging patch pvc cache-db-0 -p '{"spec": {"resources": {"requests": {"storage": "200Ti"}}}}'
  fails_with 'is not Retain' paste_from_docs expansion recreate-claim
  keep_the_volume_and_stop_the_pods
  stops_at_any_failure expansion retain namespace claim
  stops_at_any_failure expansion stop-statefulset namespace statefulset
  local grown
  for grown in 200Ti 220T 209715201Mi; do
    quietly kubectl patch pv ours -p "{\"spec\": {\"capacity\": {\"storage\": \"$grown\"}}}"
    fails_with 'has already grown' paste_from_docs expansion recreate-claim
    prints 200Ti field .spec.resources.requests.storage -n staging pvc/cache-db-0
  done
  quietly kubectl patch pv ours -p '{"spec": {"capacity": {"storage": "1Gi"}}}'
  stops_at_any_failure expansion recreate-claim namespace claim
  quietly paste_from_docs expansion recreate-claim
  nothing_is_lost
  prints 1Gi field .spec.resources.requests.storage -n staging pvc/cache-db-0
}

the_recipe_gives_a_volume_a_class() {
  set_the_scene
  local before
  before=$(field .spec.rbd pv/ours)
  quietly kubectl create -f - <<<'{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "growing"}, "provisioner": "a"}'
  fails_with 'is not Retain' paste_from_docs expansion change-class
  keep_the_volume_and_stop_the_pods
  class=mistyped fails_with 'not found' paste_from_docs expansion change-class
  stops_at_any_failure expansion change-class namespace claim class
  quietly paste_from_docs expansion change-class
  nothing_is_lost
  prints growing field .spec.storageClassName -n staging pvc/cache-db-0
  prints "growing Retain $before" field '.spec.storageClassName} {.spec.persistentVolumeReclaimPolicy} {.spec.rbd' pv/ours
}

# Pastes the block with each variable missing, and then with each of its calls of kubectl failing.
stops_at_any_failure() { # PAGE NAME VARIABLE...
  local variable step=0 output status=1 calls=$LAB_STATE/kubectl-calls
  local -x REAL_KUBECTL KUBECTL_CALLS=$calls FAILING_CALL=0
  REAL_KUBECTL=$(command -v kubectl)
  local -x PATH=$PWD/tests/packaging/failing-kubectl:$PATH
  for variable in "${@:3}"; do
    : >"$calls"
    (declare -x "$variable="; fails_with "$variable: " paste_from_docs "$1" "$2")
    (unset "$variable"; fails_with "$variable: " paste_from_docs "$1" "$2")
    prints '' sed '/^read$/d' "$calls"
  done
  while ((status != 0)); do
    : >"$calls"
    FAILING_CALL=$((++step))
    capture with_errors paste_from_docs "$1" "$2"
    [[ $output != *'closed the shell'* ]] || die "$output"
    # Only when there is no call left to fail may the block succeed.
    prints "$((status == 0 ? step - 1 : step))" sed -n '$=' "$calls"
  done
}

the_trash_page_deletes_and_restores() {
  need_cluster
  start_pod trash '{"containers": [{"name": "rbd-sidecar", "args": ["serve", "--http-listen=0.0.0.0:9928"],
    "livenessProbe": {"httpGet": {"path": "/livez"}}}]}' RBD_SIDECAR_CEPH_CONF="$CEPH_CONF" RBD_SIDECAR_CEPH_USER=kube
  local id
  rbd create kube/earlier --size 2G
  id=$(rbd info kube/earlier --format json | jq -er .id)
  rbd trash mv kube/earlier
  rbd create kube/data --size 1G
  rbd create data/data --size 1G
  export RBD_SIDECAR_ENDPOINT PATH=$LAB_STATE/programs:$PATH EDIT="s/--id [0-9a-f]+/--id $id/"
  RBD_SIDECAR_ENDPOINT=unix://$(pod_root trash)/run/rbd.sock
  quietly paste_from_docs trash 'rbd-sidecar delete'
  mentions 'outcome="trashed"' pod_log trash
  prints "$(gibibytes 1)" image_size data
  prints "$(gibibytes 2)" image_size data-old
  # The image of the same name in another pool is still there.
  rbd rm --no-progress data/data
}
