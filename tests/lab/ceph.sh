# shellcheck shell=bash
# A Ceph cluster with cephx on: pools "kube" and "data", and user "kube" with `profile rbd` on both.

# Monitor N speaks protocol v1 on LAB_PORT + 2N and v2 on the next port; 6789 pairs with 3300.
monitor_address() { # N
  local v1=$((LAB_PORT + 2 * $1))
  echo "[v2:$LAB_HOST:$((v1 == 6789 ? 3300 : v1 + 1)),v1:$LAB_HOST:$v1]"
}

write_ceph_conf() { # DIR FSID MONITORS
  local ipv6=false ipv4=true
  [[ $LAB_ADDR != *:* ]] || ipv6=true ipv4=false
  cat >"$CEPH_CONF" <<END
[global]
fsid = $2
mon host = $3
keyring = $1/keyring
$(for peer in cluster service client; do [[ ${LAB_CEPHX:-on} == on ]] || echo "auth $peer required = none"; done)
[mon]
mon data = $1/mon-\$id
mon data avail crit = 0
${LAB_MONITOR_BIND:+public bind addr = $LAB_MONITOR_BIND}
mon allow pool delete = true
mon cluster log file = /dev/null
auth allow insecure global id reclaim = false
paxos propose interval = 0.05
osd pool default size = 1
osd pool default pg autoscale mode = off
osd crush chooseleaf type = 0
[osd]
public addr = $LAB_HOST
cluster addr = $LAB_HOST
osd data = $1/osd
osd class dir = $CEPH_LIB/rados-classes
osd objectstore = ${LAB_STORE:-memstore}
osd mon report interval = 1
osd heartbeat interval = 1
osd op queue = wpq
# In Ceph 18.2, a placement group with one copy stays laggy for good once a stalled OSD has missed this lease.
osd pool default read lease ratio = 30
memstore device bytes = $((${LAB_STORE_GIB:-4} << 30))
bluestore block size = $((${LAB_STORE_GIB:-4} << 30))
END
  local daemon
  for daemon in mon osd; do
    cat >>"$CEPH_CONF" <<END
[$daemon]
run dir = $1
crash dir = $1
log file = ""
admin socket = ""
plugin dir = $CEPH_LIB/ceph
erasure code dir = $CEPH_LIB/ceph/erasure-code
ms bind ipv4 = $ipv4
ms bind ipv6 = $ipv6
END
  done
}

ceph_up() {
  need_ceph
  local dir=$LAB_STATE/ceph count=${LAB_MONITORS:-1} fsid osd_uuid n monitors=() members=()
  mkdir -p "$dir/osd" "$LAB_STATE/run"
  fsid=$(</proc/sys/kernel/random/uuid) osd_uuid=$(</proc/sys/kernel/random/uuid)
  for ((n = 0; n < count; n++)); do
    monitors+=("$(monitor_address "$n")")
    members+=(--addv "m$n" "${monitors[n]}")
  done
  write_ceph_conf "$dir" "$fsid" "${monitors[*]}"

  local keyring=$dir/keyring
  ceph-authtool -C "$keyring" --gen-key -n mon. --cap mon 'allow *' >/dev/null
  ceph-authtool "$keyring" --gen-key -n client.admin --cap mon 'allow *' --cap osd 'allow *'
  ceph-authtool "$keyring" --gen-key -n osd.0 --cap mon 'allow profile osd' --cap osd 'allow *'
  ceph-authtool "$keyring" --gen-key -n client.kube --cap mon 'profile rbd' \
    --cap osd 'profile rbd pool=kube, profile rbd pool=data'
  ceph-authtool "$keyring" -p -n client.kube >"$dir/kube.key"

  monmaptool --create --fsid "$fsid" "${members[@]}" "$dir/monmap" >/dev/null
  for ((n = 0; n < count; n++)); do
    ceph-mon -i "m$n" --mkfs --monmap "$dir/monmap" --keyring "$keyring"
    launch "mon-$n" ceph-mon -c "$CEPH_CONF" -i "m$n" -f
  done
  await "the monitors" ceph --connect-timeout 10 osd new "$osd_uuid"
  ceph-osd -i 0 --mkfs --osd-uuid "$osd_uuid" 2>>"$LAB_STATE/run/osd.log"
  launch osd ceph-osd -c "$CEPH_CONF" -i 0 -f
  local pool
  for pool in kube data; do
    ceph osd pool create "$pool" 8 2>/dev/null
    timeout 120 rbd pool init "$pool"
  done
}
