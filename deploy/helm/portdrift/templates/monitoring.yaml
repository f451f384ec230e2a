{{- $name := include "portdrift.fullname" . }}
{{- with .Values.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge dict .labels (include "portdrift.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "portdrift.controllerSelector" $ | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .interval }}
      # `namespace` is that of the affected pod, which is what alerts are routed by.
      honorLabels: true
{{- end }}
{{- end }}

{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $accepted := concat (list "agent") .acceptedGaps ($.Values.cri.enabled | ternary list (list "runtime")) | uniq | join "|" }}
{{- $rules := $.Files.Get "files/alerts.yaml"
  | replace " docs/" (printf " %s/" (trimSuffix "/" .docsUrl))
  | replace `source!~"agent"` (printf "source!~%q" $accepted) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge dict .labels (include "portdrift.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec: {{- fromYaml $rules | toYaml | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge dict .labels (include "portdrift.labels" $ | fromYaml) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  portdrift.json: | {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
