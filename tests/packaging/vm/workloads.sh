# shellcheck shell=bash
# Workloads that keep writing, and the control plane that they need.
#
# A claim is named KIND-WRITER, where KIND is ext4, xfs or block. WRITER is a StatefulSet's pod or a
# Deployment. In a pod, the claim's data is the device /dev/block, or the file /KIND/data.

start_control_plane() {
  local controllers=attachdetach,nodelifecycle,statefulset,deployment,replicaset,disruption,garbagecollector,namespace
  # With the real rbd, the controller manager provisions in-tree volumes by itself.
  KCM_PATH=$LAB_TOOLS/bin "$LAB" kube-up "$DEFAULT_KUBERNETES" --controllers "$controllers"
  load_lab
  launch kube-scheduler "$(kubernetes_bin "$DEFAULT_KUBERNETES")/kube-scheduler" --kubeconfig "$KUBECONFIG" \
    --leader-elect=false --secure-port 0
  mkdir "$SHARE"/{ledgers,checksums}
  cp tests/packaging/vm/record-writer "$SHARE/ledgers/"
}

create_in_tree_classes() {
  quietly kubectl -n kube-system create secret generic ceph-admin --type kubernetes.io/rbd --from-literal key="$LAB_KEY"
  quietly kubectl create secret generic ceph-user --type kubernetes.io/rbd --from-literal key="$LAB_KEY"
  local kind
  for kind in ext4 xfs block; do
    quietly kubectl create -f - <<END
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: $kind}
provisioner: kubernetes.io/rbd
allowVolumeExpansion: true
parameters: {monitors: "$LAB_MON", pool: kube, adminId: kube, adminSecretName: ceph-admin,
  adminSecretNamespace: kube-system, userSecretName: ceph-user, imageFeatures: layering, fsType: "${kind#block}"}
END
  done
}

data_path() { if [[ $1 == block* ]]; then echo /dev/block; else echo "/${1%%-*}/data"; fi; } # CLAIM

claim_spec() { # KIND GIBIBYTES
  jq -nc --arg kind "$1" --arg size "$2Gi" '{accessModes: ["ReadWriteOnce"], storageClassName: $kind,
    volumeMode: (if $kind == "block" then "Block" else "Filesystem" end), resources: {requests: {storage: $size}}}'
}

# The spec of a pod that has the claims KIND-WRITER and does nothing. A network of its own would only cost time.
idle_pod() { # WRITER KIND...
  jq -nc --arg writer "$1" '$ARGS.positional as $kinds | {
    hostNetwork: true,
    automountServiceAccountToken: false,
    terminationGracePeriodSeconds: 1,
    volumes: [$kinds[] | {name: ., persistentVolumeClaim: {claimName: "\(.)-\($writer)"}}],
    containers: [{name: "main", image: "localhost/busybox:test",
      volumeMounts: [$kinds[] | select(. != "block") | {name: ., mountPath: "/\(.)"}],
      volumeDevices: [$kinds[] | select(. == "block") | {name: ., devicePath: "/dev/block"}]}]}' --args "${@:2}"
}

# The template of a pod that writes, and is Ready once it has. FIELD holds the name of its ledger.
writer_template() { # NAME FIELD KIND...
  local kind paths=()
  for kind in "${@:3}"; do paths+=("$(data_path "$kind")"); done
  idle_pod "$1" "${@:3}" | jq -c --arg name "$1" --arg field "$2" '
    .terminationGracePeriodSeconds = 60 |
    .volumes += [{name: "ledgers", hostPath: {path: "/share/ledgers"}}] |
    .containers[0].volumeMounts += [{name: "ledgers", mountPath: "/ledgers"}] |
    .containers[0] += {
      env: [{name: "WRITER", valueFrom: {fieldRef: {fieldPath: $field}}}],
      command: (["busybox", "sh", "/ledgers/record-writer", "/ledgers/$(WRITER)"] + $ARGS.positional),
      startupProbe: {exec: {command: ["busybox", "test", "-e", "/has-written"]},
        periodSeconds: 2, timeoutSeconds: 60, failureThreshold: 100}} |
    {metadata: {labels: {app: $name}}, spec: .}' --args "${paths[@]}"
}

create_statefulset() { # NAME KIND KIND
  quietly kubectl create -f - <<END
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: $1}
spec:
  replicas: 2
  serviceName: $1
  selector: {matchLabels: {app: $1}}
  template: $(writer_template "$1" metadata.name "$2" "$3" | jq -c '.spec.volumes |= map(select(.hostPath))')
  volumeClaimTemplates:
    - {metadata: {name: $2}, spec: $(claim_spec "$2" 1)}
    - {metadata: {name: $3}, spec: $(claim_spec "$3" 1)}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: $1}
spec: {minAvailable: 1, selector: {matchLabels: {app: $1}}}
END
}

create_deployment() { # NAME KIND
  quietly kubectl create -f - <<END
apiVersion: apps/v1
kind: Deployment
metadata: {name: $1}
spec:
  selector: {matchLabels: {app: $1}}
  template: $(writer_template "$1" "metadata.labels['app']" "$2")
END
}

create_object() { # KIND NAME SPEC
  lines 'apiVersion: v1' "kind: $1" "metadata: {name: $2}" "spec: $3" | quietly kubectl create -f -
}

create_claim() { create_object PersistentVolumeClaim "$@"; } # NAME SPEC

# Fails unless exactly one pod has the claim, and it is Ready.
pod_of() { # CLAIM
  kubectl get pods -o json | jq -er --arg claim "$1" '
    [.items[] | select(any(.spec.volumes[]; .persistentVolumeClaim.claimName == $claim))] | select(length == 1)[] |
    select(.metadata.deletionTimestamp == null and any(.status.conditions[]?; .type == "Ready" and .status == "True")) |
    .metadata.name'
}

# In the script, $0 is the path of the claim's data.
with_data() { # CLAIM SCRIPT
  local pod
  pod=$(pod_of "$1")
  kubectl exec "$pod" -- busybox sh -ec "$2" "$(data_path "$1")"
}

# The test writes them once. A pod that did so at its start would hide a volume that was formatted anew.
write_random_bytes() { # CLAIM
  eventually pod_of "$1"
  head -c 16M /dev/urandom >"$SHARE/ledgers/random"
  sha256sum <"$SHARE/ledgers/random" >"$SHARE/checksums/$1"
  quietly with_data "$1" "busybox dd if=/ledgers/random of=\$0 bs=1M conv=notrunc,fsync"
}

ledger_of() { cat "$SHARE/ledgers/${1#*-}"; } # CLAIM

# Direct reads come from Ceph, not from the node's cache.
holds_data() { # CLAIM ORIGINAL_CLAIM RECORDS
  local checksum count
  checksum=$(<"$SHARE/checksums/$2")
  count=$(wc -l <<<"$3")
  prints "$(seq 0 $((count - 1)))" cut -d ' ' -f 1 <<<"$3"
  prints "$checksum"$'\n'"$3" with_data "$1" "
    busybox dd if=\$0 bs=1M count=16 iflag=direct status=none | busybox sha256sum
    busybox dd if=\$0 bs=1M skip=16 count=4 iflag=direct status=none | busybox tr -d '\\0' | busybox head -n $count"
}

has_more_records() { (($(ledger_of "$1" | wc -l) > $(wc -l <<<"$2"))); } # CLAIM RECORDS

is_intact_and_written() { # CLAIM
  local records
  records=$(ledger_of "$1")
  holds_data "$1" "$1" "$records"
  eventually has_more_records "$1" "$records"
}

# Prints the start and the end of the longest gap between two records, in seconds since the node booted.
longest_pause() { # CLAIM
  ledger_of "$1" | awk 'NR > 1 && $2 - last > end - start {start = last; end = $2} {last = $2} END {print start, end}'
}

mebibytes_in_pod() { # CLAIM
  if [[ $1 == block-* ]]; then
    with_data "$1" "busybox blockdev --getsize64 \$0" | awk '{print $1 / 1048576}'
  else
    with_data "$1" "busybox df -Pm \$0" | awk 'NR == 2 {print $2}'
  fi
}

has_size() { # CLAIM GIBIBYTES
  local seen
  eventually prints "$2Gi" field .status.capacity.storage "pvc/$1"
  eventually prints '' field .status.conditions "pvc/$1"
  seen=$(mebibytes_in_pod "$1")
  # A file system keeps a few percent for itself.
  ((seen > $2 * 1024 * 9 / 10 && seen <= $2 * 1024)) || die "the pod sees $seen MiB of $1, not $2Gi"
}
