# shellcheck shell=bash
# The way of mounted volumes from the in-tree driver to ceph-csi. Each check builds on the one before.

MOVED=(ext4-db-0 block-db-0 ext4-db-1 block-db-1 xfs-web)
ONE_OF_EACH_KIND=(ext4-db-0 block-db-0 xfs-web)

# Prints each claim's state and obstacles.
migrate() { # EXIT_CODE ARGUMENT...
  local code=0 report=$LAB_STATE/run/report.log
  env -u CEPH_CONF "$SIDECAR_BIN" migrate --apply --restart-pods --csi-class ceph-csi --csi-config-map ceph-csi/config \
    --log-level info -o json "${@:2}" >"$report" 2>>"$LAB_STATE/run/migrate.log" || code=$?
  ((code == $1)) || die "migrate ended with $code, not $1: $(<"$report")"
  jq -r '.volumes[] | [(.claim | ltrimstr("default/")), .state] + ([.obstacles[].reason] | unique) | join(" ")' "$report" | sort
}

each() { printf "%s $1\n" "${@:2}" | sort; } # TEXT CLAIM...

volume_field() { # PATH CLAIM
  local volume
  volume=$(volume_of "$2")
  field "$1" "pv/$volume"
}

# The keys of an object in the pool, which need not exist.
keys_of() { # OBJECT
  local objects
  objects=$(rados -p kube ls)
  if grep -qFx "$1" <<<"$objects"; then rados -p kube listomapkeys "$1"; fi
}

journal_entries() { keys_of csi.volumes.default | sort; }

entries_for() { # CLAIM...
  local claim
  for claim; do echo "csi.volume.$(volume_of "$claim")"; done | sort
}

volumes_in_use_by() { field '.status.volumesInUse[*]' "node/$NODE" | tr ' ' '\n' | cut -d / -f 2 | sort | xargs; }

uids() { field '.items[*].metadata.uid' "$1"; } # KINDS

ceph_csi_starts() {
  start_ceph_csi
  eventually prints "$DRIVER" field '.spec.drivers[*].name' "csinode/$NODE"
  eventually mentions . field .spec.holderIdentity -n ceph-csi "lease/$DRIVER-ceph-csi"
}

the_workloads_write_to_in_tree_volumes() {
  create_in_tree_classes
  create_statefulset db ext4 block
  create_claim xfs-web "$(claim_spec xfs 1)"
  create_deployment web xfs
  local claim
  for claim in "${MOVED[@]}"; do write_random_bytes "$claim"; done
  prints 'rbd rbd rbd rbd rbd' volumes_in_use_by
  mentions ' /xfs xfs ' with_data xfs-web 'busybox cat /proc/mounts'
  mentions ' /ext4 ext4 ' with_data ext4-db-0 'busybox cat /proc/mounts'
}

set_budget() { # MIN_AVAILABLE
  quietly kubectl patch pdb db --type merge -p "{\"spec\": {\"minAvailable\": $1}}"
  eventually prints "$1 $((2 - $1))" field ".status['desiredHealthy','disruptionsAllowed']" pdb/db
}

a_disruption_budget_holds_the_volumes_back() {
  local before
  before=$(uids pods,pv)
  set_budget 2
  prints "$(each 'left EVICTION_REFUSED' {ext4,block}-db-{0,1})" migrate 5 statefulset/db
  prints "$before" uids pods,pv
  prints '' journal_entries
  set_budget 1
}

the_volumes_move_with_their_data() {
  local claims images claim
  claims=$(uids pvc) images=$(rbd ls kube)
  prints "$(each moved "${MOVED[@]}")" migrate 0 --keep-delete-policy
  for claim in "${MOVED[@]}"; do
    prints "$DRIVER" volume_field .spec.csi.driver "$claim"
    is_intact_and_written "$claim"
  done
  prints 'csi csi csi csi csi' volumes_in_use_by
  prints "$claims" uids pvc
  prints "$images" rbd ls kube
  for claim in ext4-db-0 ext4-db-1 xfs-web; do
    say "    the writes of ${claim#*-} paused for $(longest_pause "$claim" | awk '{printf "%.0f", $2 - $1}') s"
  done
}

the_statefulset_stopped_one_pod_at_a_time() {
  local pauses
  pauses=$(longest_pause ext4-db-0 && longest_pause ext4-db-1)
  sort -n <<<"$pauses" | awk 'NR == 2 && $1 < end {exit 1} {end = $2}' || die "the pauses overlap: $pauses"
}

# It writes the claim's name on the image that it finds in the journal.
the_journal_controller_accepts_the_journal() {
  local claim image
  for claim in "${MOVED[@]}"; do
    image=$(volume_field .spec.csi.volumeAttributes.imageName "$claim")
    eventually prints "$claim" rbd image-meta get "kube/$image" csi.storage.k8s.io/pvc/name
  done
  prints "$(entries_for "${MOVED[@]}")" journal_entries
}

ceph_csi_grows_the_volumes() {
  local claim pods
  pods=$(uids pods)
  for claim in "${ONE_OF_EACH_KIND[@]}"; do request_size "$claim" 2; done
  for claim in "${ONE_OF_EACH_KIND[@]}"; do
    has_size "$claim" 2
    mentions external-resizer event_sources "$claim" Resizing
    is_intact_and_written "$claim"
  done
  prints "$pods" uids pods
}

a_volume_moves_back_and_is_mounted_in_tree() {
  prints 'xfs-web moved' migrate 0 --undo pvc/xfs-web
  mentions ^kubernetes-dynamic-pvc- image_of xfs-web
  prints 'csi csi csi csi rbd' volumes_in_use_by
  prints "$(entries_for {ext4,block}-db-{0,1})" journal_entries
  has_size xfs-web 2
  is_intact_and_written xfs-web
}

kubelet_starts() { grep -c 'Started kubelet' "$SHARE/kubelet.log"; }

restart_kubelet_when_lost() { # CLAIM STARTS
  eventually prints Lost field .status.phase "pvc/$1"
  touch "$SHARE/restart-kubelet"
  eventually prints $(($2 + 1)) kubelet_starts
}

the_volume_moves_again_through_a_restart_of_kubelet_and_the_classes_follow() {
  local starts
  starts=$(kubelet_starts)
  # The run holds, with the PV gone, until its input ends.
  RBD_SIDECAR_TEST_FAULT=remove-finalizers mentions 'xfs-web moved' migrate 0 --all-namespaces --replace-classes \
    --keep-delete-policy < <(restart_kubelet_when_lost xfs-web "$starts")
  prints $((starts + 1)) kubelet_starts
  prints 'csi csi csi csi csi' volumes_in_use_by
  prints "$DRIVER $DRIVER $DRIVER" field '.items[*].provisioner' storageclass ext4 xfs block
  is_intact_and_written xfs-web
}

the_unchanged_statefulset_gets_a_replica_from_ceph_csi() {
  quietly kubectl scale statefulset db --replicas 3
  eventually pod_of ext4-db-2
  mentions ^csi-vol- volume_field .spec.csi.volumeAttributes.imageName ext4-db-2
  mentions ^csi-vol- volume_field .spec.csi.volumeAttributes.imageName block-db-2
}

create_copy() { # NAME SOURCE
  create_claim "$1" "$(claim_spec "${1%%-*}" 2 | jq -c --argjson source "$2" '.dataSource = $source')"
}

ceph_csi_snapshots_and_clones_the_volumes() {
  local claim copy
  local -A records
  for claim in "${ONE_OF_EACH_KIND[@]}"; do
    records[$claim]=$(ledger_of "$claim")
    quietly kubectl create -f - <<END
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata: {name: $claim}
spec: {volumeSnapshotClassName: ceph-csi, source: {persistentVolumeClaimName: $claim}}
END
    eventually prints true field .status.readyToUse "volumesnapshot/$claim"
    create_copy "${claim%%-*}-restored" \
      "{\"apiGroup\": \"snapshot.storage.k8s.io\", \"kind\": \"VolumeSnapshot\", \"name\": \"$claim\"}"
    create_copy "${claim%%-*}-cloned" "{\"kind\": \"PersistentVolumeClaim\", \"name\": \"$claim\"}"
  done
  for copy in restored cloned; do
    create_object Pod "$copy" "$(idle_pod "$copy" ext4 xfs block)"
    eventually pod_of "ext4-$copy"
    for claim in "${ONE_OF_EACH_KIND[@]}"; do holds_data "${claim%%-*}-$copy" "$claim" "${records[$claim]}"; done
  done
}

# All but the pool's own lists, which stay when they are empty, and what those list.
pool_contents() {
  local list lists=(rbd_directory rbd_trash rbd_children rbd_task csi.volumes.default csi.snaps.default)
  rados -p kube ls | sed -E "/^(rbd_info$(printf '|%s' "${lists[@]}"))$/d"
  for list in "${lists[@]}"; do keys_of "$list"; done
}

ceph_csi_deletes_the_volumes_and_leaves_nothing() {
  mentions rbd_id.kubernetes-dynamic-pvc- pool_contents
  quietly kubectl delete statefulsets,deployments,pods,volumesnapshots,pvc --all --wait=false
  eventually prints '' kubectl get pods,pvc,pv,volumesnapshotcontents,volumeattachments -o name
  eventually prints '' pool_contents
}

a_paused_nodes_volume_is_left() {
  legacy_volume handmade default/ext4-old
  create_deployment old ext4
  write_random_bytes ext4-old
  mentions "watcher=$NODE" rbd status kube/handmade

  # For its first 40 s the node still counts as Ready, so this run begins, and must turn back. It waits
  # past the 30 s after which Ceph drops the node's watch.
  "$LAB" signal console STOP
  prints 'ext4-old left TIMED_OUT' migrate 5 --timeout 60s
  mentions 'Watchers: none' rbd status kube/handmade
  prints handmade image_of ext4-old

  eventually prints Unknown node_readiness
  local before
  before=$(uids pv)
  mentions '^ext4-old left .*NODE_NOT_READY' migrate 5
  prints "$before" uids pv

  "$LAB" signal console CONT
  eventually prints True node_readiness
  eventually pod_of ext4-old
  prints rbd volumes_in_use_by
  is_intact_and_written ext4-old
}

an_image_without_a_uuid_becomes_a_static_volume() {
  prints 'ext4-old moved' migrate 0
  prints true volume_field .spec.csi.volumeAttributes.staticVolume ext4-old
  prints Retain volume_field .spec.persistentVolumeReclaimPolicy ext4-old
  prints csi volumes_in_use_by
  prints '' journal_entries
  is_intact_and_written ext4-old
}

our_expander_grows_the_static_volume_beside_the_resizer() {
  local pods
  pods=$(uids pods)
  request_size ext4-old 2
  eventually mentions external-resizer event_sources ext4-old VolumeResizeFailed
  prints "$(gibibytes 1)" image_size handmade

  launch expander env -u CEPH_CONF "$SIDECAR_BIN" serve --listen "unix://$LAB_STATE/rbd.sock" --watch-claims \
    --csi-config-map ceph-csi/config
  has_size ext4-old 2
  # This time both see the edit at once.
  request_size ext4-old 3
  has_size ext4-old 3
  prints "$(gibibytes 3)" image_size handmade
  prints "$pods" uids pods
  is_intact_and_written ext4-old
}

a_pod_is_rescued_after_the_control_plane_is_upgraded() {
  legacy_volume left-behind default/ext4-late
  create_deployment late ext4
  write_random_bytes ext4-late
  local attached=(field '.status.volumesAttached[*].name' "node/$NODE")
  mentions kubernetes.io/rbd/ "${attached[@]}"
  "$LAB" kube-upgrade "$NEWEST_KUBERNETES"
  eventually prints True node_readiness
  is_intact_and_written ext4-late

  prints 'ext4-late moved' migrate 0 --rename pvc/ext4-late
  prints 'csi csi' volumes_in_use_by
  is_intact_and_written ext4-late
  # The controller manager cannot detach the old volume any more.
  eventually mentions kubernetes.io/rbd/ "${attached[@]}"
}

# One that had ended early could not have got in the way.
no_program_has_ended() {
  local name
  for name in csi-controller csi-journal "${CSI_SIDECARS[@]}" snapshot-controller expander; do
    is_running "$name" || die "$name has ended"
  done
}
