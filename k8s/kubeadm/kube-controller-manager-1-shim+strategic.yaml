# Adds rbd-sidecar to the controller manager's pod, and gives the controller manager an `rbd` that
# calls it. Set the image, and read docs/kubeadm.md first.
#
# Nothing here may hold back the controller manager. So there is no init container, no readiness
# probe, and no `ports`: on the host's network, a clash over one makes kubelet refuse the whole pod.
spec:
  containers:
    # Naming it first keeps it first, and kubelet starts containers in order.
    - name: kube-controller-manager
      env:
        # The shim's folder is last, so that it can hide no other program.
        - {name: PATH, value: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/rbd-sidecar/bin"}
      volumeMounts:
        - {name: rbd-sidecar, mountPath: /run/rbd-sidecar, readOnly: true}
    - name: rbd-sidecar
      image: registry.invalid/rbd-sidecar:0.1.0
      imagePullPolicy: IfNotPresent
      args:
        - serve
        - --install-shim=/run/rbd-sidecar/bin
        - --trash-period=7d
        # Metrics and probes, on the node's address. For IPv6 write [$(NODE_IP)]:9928.
        - --http-listen=$(NODE_IP):9928
      env:
        - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      livenessProbe:
        httpGet: {path: /livez, port: 9928}
        timeoutSeconds: 15
      resources:
        requests: {cpu: 10m, memory: 64Mi}
        limits: {memory: 160Mi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: rbd-sidecar, mountPath: /run/rbd-sidecar}
  volumes:
    # In memory, since the disk under kubelet's folder may be mounted noexec.
    - {name: rbd-sidecar, emptyDir: {medium: Memory}}
