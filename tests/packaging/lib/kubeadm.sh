# shellcheck shell=bash
# The controller manager's manifest as the real kubeadm renders it.

SHIM_PATCH=k8s/kubeadm/kube-controller-manager-1-shim+strategic.yaml
EXPANDER_PATCH=k8s/kubeadm/kube-controller-manager-2-watcher+strategic.yaml
export SHIM_PATCH EXPANDER_PATCH

# Prints it as JSON. MANAGER_FLAGS adds flags, as a YAML map.
kubeadm_manifest() { # VERSION [PATCH...]
  local version=$1 root api=v1beta3 setting='patches: {directory: /patches}' flags=()
  shift
  ((${version:2:2} >= 22)) || api=v1beta2 setting='' flags=(--experimental-patches /patches)
  need_kubernetes "$version" kubeadm
  root=$(mktemp -d "$LAB_STATE/kubeadm.XXXXXX")
  mkdir "$root/patches"
  ((!$#)) || cp "$@" "$root/patches/"
  cat >"$root/config.yaml" <<END
apiVersion: kubeadm.k8s.io/$api
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
nodeRegistration: {name: node, criSocket: "unix:///run/containerd/containerd.sock"}
$setting
---
apiVersion: kubeadm.k8s.io/$api
kind: ClusterConfiguration
kubernetesVersion: v$version
controllerManager: {extraArgs: ${MANAGER_FLAGS:-null}}
END
  # With a root folder and a network of its own, kubeadm can touch nothing on this machine.
  quietly as_root unshare --net "$(kubernetes_bin "$version")/kubeadm" init phase control-plane controller-manager \
    --rootfs "$root" --config /config.yaml "${flags[@]}"
  as_root cat "$root/etc/kubernetes/manifests/kube-controller-manager.yaml" | to_json
  as_root rm -r "$root"
}

make_kubeconfig() { # FILE
  quietly as_root env PATH="$PATH" KUBECONFIG="$KUBECONFIG" k8s/kubeadm/make-kubeconfig "$1"
}
