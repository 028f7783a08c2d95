# shellcheck shell=bash
# Claims and their images in the lab.

field() { kubectl get "${@:2}" -o "jsonpath={$1}"; } # PATH OBJECT...

image_size() { rbd info --format json "kube/$1" | jq .size; }

gibibytes() { echo $(($1 << 30)); }

request_size() { # CLAIM GIBIBYTES
  quietly kubectl patch pvc "$1" -p "{\"spec\": {\"resources\": {\"requests\": {\"storage\": \"$2Gi\"}}}}"
}

legacy_volume() { quietly tests/lab/legacy-volume "$@"; } # NAME [NAMESPACE/CLAIM]

# A class that shares the Secrets which tests/lab/legacy-volume makes, and a 1Gi claim of it.
new_claim() { # NAME PROVISIONER
  quietly kubectl apply -f - <<END
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: $1}
provisioner: $2
allowVolumeExpansion: true
parameters:
  monitors: "$LAB_MON"
  pool: kube
  adminId: kube
  adminSecretName: ceph-admin
  adminSecretNamespace: kube-system
  userSecretName: ceph-user
  imageFeatures: layering
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: $1}
spec: {accessModes: [ReadWriteOnce], storageClassName: $1, resources: {requests: {storage: 1Gi}}}
END
}

volume_of() { field .spec.volumeName "pvc/$1"; }

image_of() { # CLAIM
  local volume
  volume=$(volume_of "$1")
  field .spec.rbd.image "pv/$volume"
}

has_grown() { # CLAIM GIBIBYTES
  prints "$2Gi" field .spec.capacity.storage "pv/$1"
  prints "$(gibibytes "$2")" image_size "$1"
  mentions FileSystemResizePending field '.status.conditions[*].type' "pvc/$1"
}

# Who wrote events with this reason about a claim.
event_sources() { # CLAIM REASON
  field '.items[*].source.component' events --field-selector "involvedObject.name=$1,reason=$2"
}
