# shellcheck shell=bash
# A Ceph manager without modules. ceph-csi asks one to finish each delete and waits for its answer; it
# does the work itself once it has been refused.

MANAGER_ROOT=$LAB_TOOLS/ceph-mgr

need_ceph_manager() {
  ! cmp -s "$CEPH_ROOT/version" "$MANAGER_ROOT/version" || return 0
  unpack_packages "$MANAGER_ROOT" '^(ceph-mgr$|lib)' ceph-mgr
  cp "$CEPH_ROOT/version" "$MANAGER_ROOT/"
}

start_ceph_manager() {
  local dir=$LAB_STATE/ceph/mgr
  mkdir -p "$dir/modules"
  quietly ceph auth get-or-create mgr.x mon 'allow profile mgr' osd 'allow *' -o "$dir/keyring"
  launch mgr env LD_LIBRARY_PATH="${CEPH_LIB/#"$CEPH_ROOT"/$MANAGER_ROOT}" "$MANAGER_ROOT/usr/bin/ceph-mgr" \
    -c "$CEPH_CONF" -i x -f --keyring "$dir/keyring" --mgr-data "$dir" --mgr-module-path "$dir/modules" \
    --public-addr "$LAB_ADDR" --run-dir "$dir" --crash-dir "$dir" --log-file '' --admin-socket ''
  eventually mentions '"available": true' ceph mgr stat
}
