# A patch for the Deployment of a provisioner that runs `rbd`, such as the retired ceph.com/rbd one.
# Its `rbd` commands then go through the sidecar's librbd, and its deletes go to the trash.
# Set the image and the name of the provisioner's container, then:
#
#   kubectl patch deployment rbd-provisioner --patch "$(cat beside-a-provisioner.yaml)"
#
# To replace that provisioner instead, see docs/provisioner.md.
spec:
  template:
    spec:
      containers:
        - name: rbd-provisioner
          env:
            # The shim's folder is first, to win over the image's own rbd.
            - {name: PATH, value: "/run/rbd-sidecar/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
          volumeMounts:
            - {name: rbd-sidecar, mountPath: /run/rbd-sidecar, readOnly: true}
        - name: rbd-sidecar
          image: registry.invalid/rbd-sidecar:0.1.0
          args:
            - serve
            - --install-shim=/run/rbd-sidecar/bin
            # The provisioner may be any user. Only this pod's containers can reach the socket.
            - --socket-mode=0666
            - --trash-period=7d
            - --http-listen=0.0.0.0:9928
          ports:
            - {name: rbd-metrics, containerPort: 9928}
          livenessProbe:
            httpGet: {path: /livez, port: rbd-metrics}
            timeoutSeconds: 5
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
            # Remove this line before Kubernetes 1.19.
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: rbd-sidecar, mountPath: /run/rbd-sidecar}
      volumes:
        - {name: rbd-sidecar, emptyDir: {medium: Memory}}
