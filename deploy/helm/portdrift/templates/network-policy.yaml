{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "portdrift.controller" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "portdrift.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "portdrift.controllerSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9090, protocol: TCP}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- /* A rule with an empty `from` admits everybody, so "nobody" is no rule. */}}
    {{- with .Values.networkPolicy.httpFrom }}
    - ports: [{port: 8080, protocol: TCP}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- /* Without its default protocol, a port would differ from the stored one at every `kubectl apply`. */}}
    {{- range .Values.networkPolicy.extraIngress }}
    {{- range .ports }}{{ $_ := set . "protocol" (.protocol | default "TCP") }}{{ end }}
    {{- end }}
    {{- with .Values.networkPolicy.extraIngress }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
