# shellcheck shell=bash
# A Ceph manager with only the module to which ceph-csi hands its deletes. Without that module's retries,
# ceph-csi can never delete a cloned volume.

MANAGER_ROOT=$LAB_TOOLS/ceph-mgr-rbd

need_ceph_manager() {
  ! cmp -s "$CEPH_ROOT/version" "$MANAGER_ROOT/version" || return 0
  unpack_packages "$MANAGER_ROOT" '^(ceph-mgr|python3-|lib)' ceph-mgr ceph-mgr-modules-core
  cp "$CEPH_ROOT/version" "$MANAGER_ROOT/"
}

start_ceph_manager() {
  local dir=$LAB_STATE/ceph/mgr
  mkdir -p "$dir/modules"
  cp -r "$MANAGER_ROOT"/usr/share/ceph/mgr/{*.py,rbd_support} "$dir/modules/"
  quietly ceph auth get-or-create mgr.x mon 'allow profile mgr' osd 'allow *' -o "$dir/keyring"
  quietly ceph auth caps client.kube mon 'profile rbd' osd 'profile rbd pool=kube' mgr 'profile rbd'
  launch mgr env LD_LIBRARY_PATH="${CEPH_LIB/#"$CEPH_ROOT"/$MANAGER_ROOT}" PYTHONPATH="$MANAGER_ROOT/usr/lib/python3/dist-packages" \
    "$MANAGER_ROOT/usr/bin/ceph-mgr" \
    -c "$CEPH_CONF" -i x -f --keyring "$dir/keyring" --mgr-data "$dir" --mgr-module-path "$dir/modules" \
    --public-addr "$LAB_ADDR" --run-dir "$dir" --crash-dir "$dir" --log-file '' --admin-socket ''
  eventually prints '[]' timeout 10 ceph --id kube rbd task list
}
