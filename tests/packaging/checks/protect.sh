# shellcheck shell=bash
# Mounted volumes grow in time, are copied, and come back. Each check builds on the ones before.
# The class ext4 is in-tree, and xfs and block are ceph-csi's.

COPIED=({ext4,xfs}-db-{0,1})
RESTORED=({xfs,block}-store-{0,1})
declare -A records

sidecar() { env -u CEPH_CONF RBD_SIDECAR_CSI_CONFIG_MAP=ceph-csi/config "$SIDECAR_BIN" "$@"; }

use_namespace() { quietly kubectl config set-context --current --namespace "$1"; }

create_csi_classes() {
  kubectl get storageclass ceph-csi -o json | jq '(.metadata = {name: "block"}),
    (.metadata = {name: "xfs"} | .parameters["csi.storage.k8s.io/fstype"] = "xfs")' | quietly kubectl create -f -
}

the_sidecar_and_prometheus_start() {
  create_in_tree_classes
  quietly kubectl delete storageclass xfs block
  create_csi_classes
  local address=127.0.0.1:$((LAB_PORT + 10))
  echo "{global: {scrape_interval: 30s, scrape_timeout: 25s}, scrape_configs: [{job_name: kubelet, scheme: https,
    tls_config: {insecure_skip_verify: true}, static_configs: [{targets: ['$NODE:10250'], labels: {node: $NODE}}]}]}" \
    >"$LAB_STATE/prometheus.yaml"
  launch prometheus prometheus --config.file "$LAB_STATE/prometheus.yaml" --storage.tsdb.path "$LAB_STATE/prometheus" \
    --web.listen-address "$address"
  launch sidecar env -u CEPH_CONF "$SIDECAR_BIN" serve --listen "unix://$LAB_STATE/rbd.sock" --watch-claims \
    --csi-config-map ceph-csi/config --hold-deletes --trash-period 10m --autogrow "http://$address"
  create_claim scratch "$(claim_spec xfs 1)"
  is_held scratch
  scratch_image=$(volume_field .spec.csi.volumeAttributes.imageName scratch)
  quietly kubectl delete pvc scratch
}

is_held() { # CLAIM
  eventually prints Bound field .status.phase "pvc/$1"
  eventually prints rbd-sidecar/held volume_field '.metadata.annotations.pv\.kubernetes\.io/provisioned-by' "$1"
}

two_pods_begin_to_fill_their_claims() {
  local kind
  cp tests/packaging/vm/filler "$SHARE/ledgers/"
  for kind in ext4 xfs; do
    create_claim "$kind-filler" "$(claim_spec "$kind" 1)"
    quietly kubectl annotate pvc "$kind-filler" rbd-sidecar/autogrow-limit=10Gi
    create_object Pod "fills-$kind" "$(writer_template filler metadata.name "$kind" | jq -c --arg folder "/$kind" '.spec |
      .restartPolicy = "Never" | .terminationGracePeriodSeconds = 1 | del(.containers[0].startupProbe) |
      .containers[0].command = ["busybox", "sh", "/ledgers/filler", $folder]')"
  done
  eventually pod_of ext4-filler
  eventually pod_of xfs-filler
}

scale() { # STATEFULSET REPLICAS
  quietly kubectl scale statefulset "$1" --replicas "$2"
  (($2 > 0)) || eventually prints '' kubectl get pods -l "app=$1" -o name
}

note_records() { # CLAIM...
  local claim
  for claim; do records[$claim]=$(ledger_of "$claim"); done
}

hold_their_data() { # CLAIM...
  local claim
  for claim; do
    eventually pod_of "$claim"
    holds_data "$claim" "$claim" "${records[$claim]}"
  done
}

a_statefulset_is_copied_and_then_grown_and_damaged() {
  local claim
  create_statefulset db ext4 xfs
  for claim in "${COPIED[@]}"; do write_random_bytes "$claim"; done
  note_records "${COPIED[@]}"
  mentions 'db-0, db-1' sidecar snapshot create statefulset/db good
  for claim in ext4-db-0 xfs-db-0; do request_size "$claim" 2; done
  for claim in "${COPIED[@]}"; do
    quietly with_data "$claim" "busybox dd if=/dev/zero of=\$0 bs=1M count=1 conv=notrunc,fsync"
  done
  fails_with printed holds_data xfs-db-1 xfs-db-1 "${records[xfs-db-1]}"
  has_size ext4-db-0 2
  has_size xfs-db-0 2
}

a_second_pod_reads_the_copies_and_leaves_nothing() {
  local kind before held
  before=$(images_but "$scratch_image")
  for kind in ext4 xfs; do quietly sidecar clone "pvc/$kind-db-0@good" --as "$kind-look"; done
  create_object Pod look "$(idle_pod look ext4 xfs)"
  eventually pod_of ext4-look
  for kind in ext4 xfs; do holds_data "$kind-look" "$kind-db-0" "${records[$kind-db-0]}"; done
  held=$(volume_of xfs-look)
  quietly kubectl delete pod/look pvc/{ext4,xfs}-look
  eventually sidecar cleanup --apply "pv/$held"
  eventually prints "$before" images_but "$scratch_image"
}

images_but() { rbd ls kube | grep -v "$1"; }

the_statefulset_goes_back_and_its_file_systems_grow_again() {
  fails_with 'pod db-0' sidecar snapshot rollback statefulset/db good
  scale db 0
  eventually sidecar snapshot rollback statefulset/db good
  prints '1Gi 1Gi' field '.items[*].status.capacity.storage' pvc ext4-db-0 xfs-db-0
  scale db 2
  hold_their_data "${COPIED[@]}"
  local claim
  for claim in ext4-db-0 xfs-db-0; do
    has_size "$claim" 2
    say "    after the rollback past its growth, $claim has a file system of $(mebibytes_in_pod "$claim") MiB"
  done
  scale db 0
}

a_deleted_namespace_comes_back_though_a_pv_went_first() {
  local claim first
  quietly kubectl create namespace shop
  use_namespace shop
  create_statefulset store xfs block
  for claim in "${RESTORED[@]}"; do
    write_random_bytes "$claim"
    is_held "$claim"
  done
  note_records "${RESTORED[@]}"
  first=$(volume_of xfs-store-1)
  quietly kubectl delete pv "$first" --wait=false
  quietly kubectl delete namespace shop --timeout "${PATIENCE}s"
  quietly kubectl create namespace shop
  quietly sidecar undelete --all --yes
  create_statefulset store xfs block
  hold_their_data "${RESTORED[@]}"
  use_namespace default
}

the_filling_pods_wrote_twice_their_first_size() {
  local kind
  for kind in ext4 xfs; do
    PATIENCE=1500 eventually mentions . kubectl logs "fills-$kind"
    mentions '^wrote 20[5-9][0-9] MiB' kubectl logs "fills-$kind"
    say "    $kind: $(kubectl logs "fills-$kind"), and the claim has $(field .status.capacity.storage "pvc/$kind-filler")"
  done
  # The figures come from kubelet itself.
  eventually mentions 'xfs-filler .* [0-9]+% .* [0-9]+%' sidecar volumes --usage
}

an_expired_hold_has_left_nothing() {
  eventually prints '' traces_of "${scratch_image#csi-vol-}"
}

traces_of() { pool_contents | sed -n "/$1/p"; }

the_statefulset_runs_again_after_a_loss_of_etcd() {
  local name
  quietly kubectl delete pods --all
  use_namespace shop
  scale store 0
  note_records "${RESTORED[@]}"
  eventually prints '' volumes_in_use_by
  for name in sidecar csi-controller csi-journal "${CSI_SIDECARS[@]}" snapshot-controller kube-scheduler; do halt "$name"; done
  use_namespace default
  "$LAB" kube-wipe
  relaunch kube-scheduler
  touch "$SHARE/restart-kubelet"
  rm "$SHARE/csi/csi.sock"
  ceph_csi_starts
  create_csi_classes
  quietly kubectl create namespace shop
  use_namespace shop
  quietly sidecar recover --apply
  create_statefulset store xfs block
  hold_their_data "${RESTORED[@]}"
}
