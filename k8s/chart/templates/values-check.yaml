{{- /*
`helm upgrade --reuse-values` keeps the old chart's defaults, which lack the values that have come since. Helm renders
the templates from z to a, so this comes before any that would fail on them.
*/}}
{{- range list "protectBound" "keepRecords" "audit" "holdDeletes" "autogrow" }}
{{- if not (hasKey $.Values .) }}
{{- fail (printf "the values lack %s, as after --reuse-values from an older chart. Keep yours and take the new defaults with: helm upgrade %s CHART --namespace %s --reset-then-reuse-values" . $.Release.Name $.Release.Namespace) }}
{{- end }}
{{- end }}
