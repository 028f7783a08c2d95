# Optional, on top of the first patch: switches the expander on, with a kubeconfig of its own from
# make-kubeconfig. Until that file exists the expander waits, and the shim refuses to delete.
spec:
  containers:
    - name: kube-controller-manager
    - name: rbd-sidecar
      env:
        - {name: RBD_SIDECAR_WATCH_CLAIMS, value: "true"}
        - {name: RBD_SIDECAR_LEADER_ELECT, value: "true"}
        # Refuse to delete or shrink the image of a bound volume.
        - {name: RBD_SIDECAR_PROTECT_BOUND, value: "true"}
        - {name: RBD_SIDECAR_KUBECONFIG, value: /etc/rbd-sidecar/kubeconfig}
      volumeMounts:
        - {name: rbd-sidecar-kubeconfig, mountPath: /etc/rbd-sidecar, readOnly: true}
  volumes:
    # A folder, so that a replaced file is seen. Created if missing, so that it cannot block the pod.
    - name: rbd-sidecar-kubeconfig
      hostPath: {path: /etc/kubernetes/rbd-sidecar, type: DirectoryOrCreate}
