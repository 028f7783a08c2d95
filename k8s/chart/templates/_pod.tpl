{{/* What the server's pods and the audit's have in common, so that both reach Ceph in the same way. */}}

{{/* Takes root, and the labels that select the pod, which podLabels cannot replace. */}}
{{- define "rbd-sidecar.podMetadata" -}}
labels:
  {{- .labels | nindent 2 }}
  {{- range $name, $value := .root.Values.podLabels }}
  {{- if hasKey (fromYaml $.labels) $name }}
  {{- fail (printf "podLabels cannot set %s, by which the chart selects its pods" $name) }}
  {{- end }}
  {{ quote $name }}: {{ toString $value | quote }}
  {{- end }}
{{- with .root.Values.podAnnotations }}
annotations:
  {{- range $name, $value := . }}
  {{ quote $name }}: {{ toString $value | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "rbd-sidecar.podSpec" -}}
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
{{- if .Values.hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" "affinity" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes root, and settings without their prefix. Ends inside volumeMounts. */}}
{{- define "rbd-sidecar.container" -}}
{{- $values := .root.Values -}}
name: rbd-sidecar
image: {{ required "set image to one that you have built and pushed; see docs/install.md" $values.image | quote }}
imagePullPolicy: {{ $values.imagePullPolicy }}
env:
  {{- range $name, $value := .settings }}
  {{- if $value }}
  - {name: RBD_SIDECAR_{{ $name }}, value: {{ quote $value }}}
  {{- end }}
  {{- end }}
  {{- range $values.extraEnv }}
  - {{ toJson . }}
  {{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  {{- if $values.ceph.monitors }}
  - {name: ceph, mountPath: /etc/rbd-sidecar/ceph, readOnly: true}
  {{- end }}
  {{- range $values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* Ends inside the list. */}}
{{- define "rbd-sidecar.volumes" -}}
volumes:
  {{- if .Values.ceph.monitors }}
  - name: ceph
    secret: {secretName: {{ required "ceph.monitors needs ceph.keySecret" .Values.ceph.keySecret | quote }}, defaultMode: 0440}
  {{- end }}
  {{- range .Values.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
