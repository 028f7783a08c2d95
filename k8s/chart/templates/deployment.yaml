{{- if .Values.replicas }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rbd-sidecar.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "rbd-sidecar.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rbd-sidecar.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      # A Service named rbd-sidecar would add variables with the settings' prefix.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        {{- if semverCompare ">=1.19.0-0" .Capabilities.KubeVersion.Version }}
        seccompProfile: {type: RuntimeDefault}
        {{- end }}
      containers:
        - name: rbd-sidecar
          image: {{ required "set image to one that you have built and pushed; see docs/image.md" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: {{ prepend .Values.extraArgs "serve" | toJson }}
          env:
            {{- range $name, $value := include "rbd-sidecar.settings" . | fromYaml }}
            {{- if $value }}
            - {name: RBD_SIDECAR_{{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9928}
            {{- if .Values.grpc.enabled }}
            - {name: grpc, containerPort: 9927}
            {{- end }}
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/rbd-sidecar}
            {{- if .Values.ceph.monitors }}
            - {name: ceph, mountPath: /etc/rbd-sidecar/ceph, readOnly: true}
            {{- end }}
            {{- if .Values.grpc.enabled }}
            - {name: tls, mountPath: /etc/rbd-sidecar/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: socket, emptyDir: {}}
        {{- if .Values.ceph.monitors }}
        - name: ceph
          secret: {secretName: {{ required "ceph.monitors needs ceph.keySecret" .Values.ceph.keySecret | quote }}, defaultMode: 0440}
        {{- end }}
        {{- if .Values.grpc.enabled }}
        - name: tls
          secret: {secretName: {{ required "grpc.enabled needs grpc.tlsSecret" .Values.grpc.tlsSecret | quote }}, defaultMode: 0440}
        {{- end }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "rbd-sidecar.labels" . | nindent 20 }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
{{- end }}
