# shellcheck shell=bash
# The real ceph-csi and its sidecars, from the folder CSI_BIN. None of them listens on a port.

DRIVER=rbd.csi.ceph.com
CSI_SIDECARS=(csi-provisioner csi-attacher csi-resizer csi-snapshotter)
CSI_PROGRAMS=(cephcsi csi-node-driver-registrar snapshot-controller "${CSI_SIDECARS[@]}")
SNAPSHOT_CRDS=(snapshot.storage.k8s.io_volumesnapshot{s,classes,contents}.yaml)

need_csi_folder() {
  [[ ${CSI_BIN:-} ]] ||
    die "set CSI_BIN to a folder with these files (see docs/development.md):"$'\n'"$(lines "${CSI_PROGRAMS[@]}" "${SNAPSHOT_CRDS[@]}")"
  local name missing=()
  for name in "${CSI_PROGRAMS[@]}"; do [[ -f $CSI_BIN/$name && -x $CSI_BIN/$name ]] || missing+=("$name"); done
  for name in "${SNAPSHOT_CRDS[@]}"; do [[ -f $CSI_BIN/$name ]] || missing+=("$name"); done
  ((${#missing[@]} == 0)) || die "$(realpath -m "$CSI_BIN"), which CSI_BIN names, lacks:"$'\n'"$(lines "${missing[@]}")"
}

write_csi_files() {
  local dir=$SHARE/csi
  mkdir -p "$dir/etc/ceph-csi-config" "$dir/csi/keys"
  cp "$CSI_BIN"/{cephcsi,csi-node-driver-registrar} "$dir/"
  quietly "$dir/cephcsi" --version
  echo "[{\"clusterID\": \"lab\", \"monitors\": [\"$LAB_MON\"]}]" >"$dir/etc/ceph-csi-config/config.json"
  kubectl config view --flatten >"$dir/kubeconfig"
  cp tests/packaging/vm/start-plugin "$SHARE/"
  ln -s "$SHARE"/csi-{plugin,registrar}.log "$LAB_STATE/run/"
}

# ceph-csi has fixed paths in /etc and /tmp, so it gets folders of the test's in their place.
launch_cephcsi() { # NAME FLAG...
  # shellcheck disable=SC2016 # The inner shell expands them.
  launch "$1" env -u CEPH_CONF KUBECONFIG=/tmp/kubeconfig KUBERNETES_CONFIG_PATH=/tmp/kubeconfig unshare --mount \
    sh -ec 'mount --bind "$0/etc" /etc; mount --bind "$0" /tmp; exec /tmp/cephcsi "$@"' "$SHARE/csi" \
    --drivername "$DRIVER" --setmetadata --v 4 "${@:2}"
}

launch_sidecar() { # NAME FLAG...
  launch "$1" "$CSI_BIN/$1" --kubeconfig "$KUBECONFIG" --csi-address "$SHARE/csi/csi.sock" --timeout 150s \
    --retry-interval-max 10s "${@:2}"
}

start_ceph_csi() {
  local name
  for name in "${SNAPSHOT_CRDS[@]}"; do quietly kubectl create -f "$CSI_BIN/$name"; done
  quietly kubectl wait --for condition=Established --timeout "${PATIENCE}s" crd --all
  create_csi_objects
  launch_cephcsi csi-controller --type rbd --controllerserver --nodeid controller --endpoint unix:///tmp/csi.sock
  launch_cephcsi csi-journal --type controller --drivernamespace ceph-csi
  eventually test -S "$SHARE/csi/csi.sock"
  launch_sidecar csi-provisioner --immediate-topology=false --extra-create-metadata
  launch_sidecar csi-attacher
  launch_sidecar csi-resizer --handle-volume-inuse-error=false
  launch_sidecar csi-snapshotter --feature-gates CSIVolumeGroupSnapshot=false
  launch snapshot-controller "$CSI_BIN/snapshot-controller" --kubeconfig "$KUBECONFIG" --retry-interval-max 10s \
    --feature-gates CSIVolumeGroupSnapshot=false
}

create_csi_objects() {
  quietly kubectl create namespace ceph-csi
  quietly kubectl -n ceph-csi create configmap config --from-file "$SHARE/csi/etc/ceph-csi-config"
  quietly kubectl -n ceph-csi create secret generic ceph --from-literal userID=kube --from-literal userKey="$LAB_KEY"
  quietly kubectl create -f - <<END
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: $DRIVER}
spec: {attachRequired: true, fsGroupPolicy: File}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: ceph-csi}
provisioner: $DRIVER
allowVolumeExpansion: true
parameters:
  clusterID: lab
  pool: kube
  imageFeatures: layering
  csi.storage.k8s.io/provisioner-secret-name: ceph
  csi.storage.k8s.io/provisioner-secret-namespace: ceph-csi
  csi.storage.k8s.io/controller-expand-secret-name: ceph
  csi.storage.k8s.io/controller-expand-secret-namespace: ceph-csi
  csi.storage.k8s.io/node-stage-secret-name: ceph
  csi.storage.k8s.io/node-stage-secret-namespace: ceph-csi
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata: {name: ceph-csi}
driver: $DRIVER
deletionPolicy: Delete
parameters:
  clusterID: lab
  csi.storage.k8s.io/snapshotter-secret-name: ceph
  csi.storage.k8s.io/snapshotter-secret-namespace: ceph-csi
END
}
