{{/* The server's settings. They are variables, not flags, so that `kubectl set env` can change them. */}}
{{- define "rbd-sidecar.settings" -}}
{{- include "rbd-sidecar.checkTrashPeriod" .Values.trashPeriod }}
{{- if and .Values.holdDeletes (not (regexMatch "[1-9]" .Values.trashPeriod)) }}
{{- fail "holdDeletes needs a trashPeriod above zero" }}
{{- end }}
{{- if hasPrefix "kubernetes.io/" .Values.provisioner }}
{{- fail "provisioner: kube-controller-manager serves kubernetes.io/ classes itself; give it the shim instead (docs/kubeadm.md)" }}
{{- end }}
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
PROTECT_BOUND: {{ quote .Values.protectBound }}
HOLD_DELETES: {{ quote .Values.holdDeletes }}
CLAIM_METRICS: {{ quote .Values.claimMetrics }}
{{- if .Values.autogrow.prometheus }}
AUTOGROW: {{ quote .Values.autogrow.prometheus }}
PROMETHEUS_LABEL: {{ join "," .Values.autogrow.labels | quote }}
{{- end }}
{{- else if or .Values.dryRun .Values.storageClasses }}
{{- fail "dryRun and storageClasses need watchClaims or another controller; to refuse changes over gRPC add --read-only to extraArgs" }}
{{- end }}
DRY_RUN: {{ quote .Values.dryRun }}
STORAGE_CLASS: {{ join "," .Values.storageClasses | quote }}
{{- if or .Values.ceph.monitors .Values.ceph.keySecret }}
MONITORS: {{ required "ceph.keySecret needs ceph.monitors" .Values.ceph.monitors | quote }}
CEPH_USER: {{ quote .Values.ceph.user }}
KEY_FILE: /etc/rbd-sidecar/ceph/key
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

{{/* The server would refuse any other, and its pods would crash in a loop. */}}
{{- define "rbd-sidecar.checkTrashPeriod" -}}
{{- $secondsOf := dict "ns|nsec|nanos|us|µs|usec|ms|msec|millis" 0 "s|secs?|seconds?" 1 "m|mins?|minutes?" 60 "h|hrs?|hours?" 3600 }}
{{- $secondsOf = merge $secondsOf (dict "d|days?" 86400 "w|wks?|weeks?" 604800 "M|months?" 2630016 "y|yrs?|years?" 31557600) }}
{{- $spaced := regexReplaceAll `([a-zA-Z])([0-9])` . "$1 $2" }}
{{- $rest := $spaced }}
{{- $seconds := 0.0 }}
{{- range $units, $each := $secondsOf }}
{{- $term := printf `[0-9]+(\.[0-9]+)? *(%s)( |$)` $units }}
{{- range regexFindAll $term $spaced -1 }}
{{- $seconds = addf $seconds (mulf (regexFind `[0-9.]+` .) $each) }}
{{- end }}
{{- $rest = regexReplaceAll $term $rest "" }}
{{- end }}
{{- if and (ne . "0") (or (trim $rest) (not (trim .)) (gt $seconds 315360000.0)) }}
{{- fail (printf "trashPeriod: %q is no time from 0s to 3650d; write one like 12h or 7d" .) }}
{{- end }}
{{- end }}
