# shellcheck shell=bash
# The node's kernel and root file system. They hold nothing of ours, so they are made once.

NODE_PACKAGES=linux-image-amd64,kmod,udev,mount,iproute2,iptables,procps,containerd,runc
NODE_PACKAGES+=,containernetworking-plugins,ceph-common,e2fsprogs,xfsprogs,busybox-static
NODE_DISK=$LAB_TOOLS/node-$(cksum <"${BASH_SOURCE[0]}" | cut -d ' ' -f 1)

need_node_disk() {
  [[ ! -d $NODE_DISK ]] || return 0
  need_packages e2fsprogs
  local stage=$NODE_DISK.part
  local root=$stage/root
  rm -rf "$stage"
  mkdir -p "$stage"
  bootstrap_debian bookworm "$root" --include "$NODE_PACKAGES"
  mkdir "$root/share"
  cat >"$root/start" <<'END'
#!/bin/sh -e
modprobe -a 9pnet_virtio 9p
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 share /share
exec /share/init
END
  chmod +x "$root/start"
  cp "$root"/boot/vmlinuz-* "$stage/kernel"
  cp "$root"/boot/initrd.img-* "$stage/initrd"
  cp "$root/bin/busybox" "$stage/busybox"
  mke2fs -q -t ext4 -d "$root" "$stage/root.ext4" 6G >&2
  rm -rf "$root"
  mv "$stage" "$NODE_DISK"
}
