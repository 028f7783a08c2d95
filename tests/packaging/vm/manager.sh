# shellcheck shell=bash
# The controller manager's static pod.

MANAGER=(-n kube-system "kube-controller-manager-$NODE")

# Software emulation is slow: start only the controllers in use, and hold no lease that could lapse.
MANAGER_FLAGS='{leader-elect: "false", controllers: "persistentvolume-binder,persistentvolume-expander,attachdetach,'
MANAGER_FLAGS+='pvc-protection,pv-protection,serviceaccount,root-ca-cert-publisher,deployment,replicaset"}'

container_field() { field ".status.containerStatuses[?(@.name==\"$1\")].$2" pod "${MANAGER[@]}"; }

# Replaces the static pod with kubeadm's manifest after a jq filter, and waits until the new
# controller manager works. LABEL tells the new pod from the old.
run_manager() { # LABEL FILTER [PATCH...]
  kubeadm_manifest "$DEFAULT_KUBERNETES" "${@:3}" | sed "s|registry.invalid/[^\"]*|$SIDECAR_IMAGE|" |
    jq ".metadata.labels.variant = \"$1\" | $2" >"$SHARE/next.yaml"
  mv "$SHARE/next.yaml" "$SHARE/kubernetes/manifests/kube-controller-manager.yaml"
  eventually prints "$1" field .metadata.labels.variant pod "${MANAGER[@]}"
  eventually prints true container_field kube-controller-manager ready
  manager_works
}

manager_works() {
  local namespace
  namespace=$(kubectl create -o 'jsonpath={.metadata.name}' -f - <<<'{"apiVersion": "v1", "kind": "Namespace",
    "metadata": {"generateName": "probe-"}}')
  eventually kubectl -n "$namespace" get serviceaccount default
  prints 0 container_field kube-controller-manager restartCount
}

in_manager() { kubectl exec "${MANAGER[@]}" -c kube-controller-manager -- "$@"; }

sidecar_log() { kubectl logs "${MANAGER[@]}" -c rbd-sidecar; }
