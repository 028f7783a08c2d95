{{/* The server's settings. They are variables, not flags, so that `kubectl set env` can change them. */}}
{{- define "rbd-sidecar.settings" -}}
{{- $host := ternary "[::]" "0.0.0.0" .Values.ipv6 }}
HTTP_LISTEN: "{{ $host }}:9928"
TRASH_PERIOD: {{ quote .Values.trashPeriod }}
{{- if include "rbd-sidecar.usesKubernetes" . }}
WATCH_CLAIMS: {{ quote .Values.watchClaims }}
LEADER_ELECT: "true"
LEADER_ELECT_NAME: {{ quote .Release.Name }}
STATE_NAMESPACE: {{ quote .Release.Namespace }}
PROVISIONER: {{ quote .Values.provisioner }}
CSI_CONFIG_MAP: {{ quote .Values.csiConfigMap }}
{{- /* `helm upgrade --reuse-values` from a chart without this value leaves it unset, which means true. */}}
PROTECT_BOUND: {{ ne (toString .Values.protectBound) "false" | quote }}
{{- else if or .Values.dryRun .Values.storageClasses }}
{{- fail "dryRun and storageClasses need watchClaims or provisioner; to refuse changes over gRPC add --read-only to extraArgs" }}
{{- end }}
DRY_RUN: {{ quote .Values.dryRun }}
STORAGE_CLASS: {{ join "," .Values.storageClasses | quote }}
{{- with .Values.ceph }}
{{- if or .monitors .keySecret }}
MONITORS: {{ required "ceph.keySecret needs ceph.monitors" .monitors | quote }}
CEPH_USER: {{ quote .user }}
KEY_FILE: /etc/rbd-sidecar/ceph/key
{{- end }}
{{- end }}
{{- if .Values.grpc.enabled }}
LISTEN: "unix:///run/rbd-sidecar/rbd.sock,{{ $host }}:9927"
TLS_CERT: /etc/rbd-sidecar/tls/tls.crt
TLS_KEY: /etc/rbd-sidecar/tls/tls.key
TLS_CLIENT_CA: /etc/rbd-sidecar/tls/ca.crt
ALLOW_CLIENT: {{ join "," .Values.grpc.allowClients | quote }}
READ_ONLY_CLIENT: {{ join "," .Values.grpc.readOnlyClients | quote }}
{{- end }}
{{- end }}
