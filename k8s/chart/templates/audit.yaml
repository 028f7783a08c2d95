{{- if .Values.audit.enabled }}
{{- $name := print .Release.Name "-audit" }}
{{- /* Another name than the server's, or its Service, PodMonitor and disruption budget would select these pods. */}}
{{- $labels := printf "app.kubernetes.io/name: rbd-sidecar-audit\napp.kubernetes.io/instance: %s" .Release.Name }}
{{- $settings := pick (include "rbd-sidecar.settings" . | fromYaml) "MONITORS" "CEPH_USER" "KEY_FILE" }}
{{- $settings = merge $settings (dict "STATE_NAMESPACE" .Release.Namespace "CSI_CONFIG_MAP" .Values.csiConfigMap) }}
{{- $metadata := dict "root" . "name" $name "namespace" .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rbd-sidecar.roleMetadata" $metadata | nindent 2 }}
---
apiVersion: batch/{{ semverCompare ">=1.21.0-0" .Capabilities.KubeVersion.Version | ternary "v1" "v1beta1" }}
kind: CronJob
metadata:
  {{- include "rbd-sidecar.roleMetadata" $metadata | nindent 2 }}
spec:
  schedule: {{ .Values.audit.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # Findings make it fail, and would again. Its log is the report.
      backoffLimit: 0
      template:
        metadata:
          {{- include "rbd-sidecar.podMetadata" (dict "root" . "labels" $labels) | nindent 10 }}
        spec:
          serviceAccountName: {{ $name }}
          restartPolicy: Never
          {{- include "rbd-sidecar.podSpec" . | nindent 10 }}
          containers:
            - {{ include "rbd-sidecar.container" (dict "root" . "settings" $settings) | indent 14 | trim }}
              args: {{ prepend .Values.audit.extraArgs "audit" | toJson }}
              resources:
                {{- toYaml (.Values.audit.resources | default .Values.resources) | nindent 16 }}
          {{- include "rbd-sidecar.volumes" . | nindent 10 }}
{{- end }}
