# shellcheck shell=bash
# A Ceph manager, without which the monitors know nothing of free space.

MANAGER_ROOT=$LAB_TOOLS/ceph-mgr-rbd

need_ceph_manager() {
  ! cmp -s "$CEPH_ROOT/version" "$MANAGER_ROOT/version" || return 0
  unpack_packages "$MANAGER_ROOT" '^(ceph-mgr|python3-|lib)' ceph-mgr ceph-mgr-modules-core
  cp "$CEPH_ROOT/version" "$MANAGER_ROOT/"
}

launch_manager() { # [MODULE...]
  local dir=$LAB_STATE/ceph/mgr module
  mkdir -p "$dir/modules"
  cp "$MANAGER_ROOT"/usr/share/ceph/mgr/*.py "$dir/modules/"
  for module; do cp -r "$MANAGER_ROOT/usr/share/ceph/mgr/$module" "$dir/modules/"; done
  ceph auth get-or-create mgr.x mon 'allow profile mgr' osd 'allow *' -o "$dir/keyring"
  launch mgr env LD_LIBRARY_PATH="${CEPH_LIB/#"$CEPH_ROOT"/$MANAGER_ROOT}" PYTHONPATH="$MANAGER_ROOT/usr/lib/python3/dist-packages" \
    "$MANAGER_ROOT/usr/bin/ceph-mgr" \
    -c "$CEPH_CONF" -i x -f --keyring "$dir/keyring" --mgr-data "$dir" --mgr-module-path "$dir/modules" \
    --public-addr "$LAB_ADDR" --run-dir "$dir" --crash-dir "$dir" --log-file '' --admin-socket ''
}
