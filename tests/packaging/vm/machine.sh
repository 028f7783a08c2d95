# shellcheck shell=bash
# The node: a virtual machine whose only neighbour is the lab, in the test's network namespace.

export NODE=192.0.2.2

need_node() { # KUBERNETES_PROGRAM...
  [[ $(uname -m) == x86_64 ]] || die "the node needs an x86-64 machine"
  become_root
  need_packages buildah qemu-system-x86 iproute2 jq curl
  need_ceph
  need_kubernetes "$DEFAULT_KUBERNETES" kubelet "$@"
  need_node_disk
}

connect_lab() {
  export LAB_ADDR=192.0.2.1
  ip link set lo up
  ip tuntap add tap0 mode tap
  ip address add "$LAB_ADDR/24" dev tap0
  ip link set tap0 up
}

# Opens a lab with Ceph, and the folder that the node sees as /share.
open_node_lab() { # IMAGE_FOLDER
  connect_lab
  open_lab
  SHARE=$LAB_STATE/share
  mkdir "$SHARE"
  cp -r "$1" "$SHARE/images"
  "$LAB" ceph-up
}

# The files that kubeadm would have left on a control plane node.
write_node_files() {
  local etc=$SHARE/kubernetes
  mkdir -p "$etc"/{manifests,pki}
  kubectl config view --flatten | tee "$etc/kubelet.conf" >"$etc/controller-manager.conf"
  cp "$LAB_STATE/kube/sa.key" "$etc/pki/"
  tee "$etc/pki/ca.crt" <"$LAB_STATE/kube/apiserver.crt" >"$etc/pki/front-proxy-ca.crt"
  echo "$LAB_ADDR:$((LAB_PORT + 8))" >"$SHARE/api-server"
  cp tests/packaging/vm/init "$(kubernetes_bin "$DEFAULT_KUBERNETES")/kubelet" "$SHARE/"
}

boot_node() {
  launch console qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 3G -nodefaults -display none -serial stdio -no-reboot \
    -kernel "$NODE_DISK/kernel" -initrd "$NODE_DISK/initrd" \
    -append 'root=/dev/vda rw init=/start console=ttyS0 net.ifnames=0 panic=-1 mitigations=off quiet' \
    -drive "file=$NODE_DISK/root.ext4,format=raw,if=virtio,snapshot=on" -device virtio-rng-pci \
    -nic tap,ifname=tap0,script=no,downscript=no,model=virtio-net-pci \
    -virtfs "local,path=$SHARE,mount_tag=share,security_model=passthrough"
  ln -s "$SHARE/kubelet.log" "$LAB_STATE/run/"
}

node_readiness() { field '.status.conditions[?(@.type=="Ready")].status' "node/$NODE"; }

is_ready_or_off() { ! is_running console || prints True node_readiness; }

the_node_boots() {
  boot_node
  eventually is_ready_or_off
  is_running console || die "the machine has stopped"
  say "    $(grep '^node:' "$LAB_STATE/run/console.log")"
}
