{{- /* A template, because Helm never upgrades what is under crds/. */ -}}
{{- if .Values.crd.install }}
{{- $crd := required "files/crd.json is missing from the chart" (.Files.Get "files/crd.json" | toString) | mustFromJson }}
{{- $_ := set $crd.metadata "labels" (include "portdrift.labels" . | fromYaml) }}
{{- toYaml $crd }}
{{- end }}
