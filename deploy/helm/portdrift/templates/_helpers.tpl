{{/* Short enough to leave room for the longest suffix, "-controller". */}}
{{- define "portdrift.fullname" -}}
{{- $name := contains "portdrift" .Release.Name | ternary .Release.Name (printf "%s-portdrift" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "portdrift.agent" -}}{{ include "portdrift.fullname" . }}-agent{{- end -}}
{{- define "portdrift.controller" -}}{{ include "portdrift.fullname" . }}-controller{{- end -}}

{{/* The name label is fixed: the controller finds the agents by it. */}}
{{- define "portdrift.selector" -}}
app.kubernetes.io/name: portdrift
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "portdrift.agentSelector" -}}
{{ include "portdrift.selector" . }}
app.kubernetes.io/component: agent
{{- end -}}

{{- define "portdrift.controllerSelector" -}}
{{ include "portdrift.selector" . }}
app.kubernetes.io/component: controller
{{- end -}}

{{- define "portdrift.labels" -}}
{{ include "portdrift.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- with .Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "portdrift.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end -}}

{{/* Where a pod runs. Takes .Values.agent or .Values.controller. */}}
{{- define "portdrift.placement" -}}
{{- range $key, $value := pick . "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Binds a role to the account of the same component. Takes root, name, account and, for a Role, namespace. */}}
{{- define "portdrift.binding" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "portdrift.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end -}}

{{/* Enforces the admission policy of the same name. Takes root and name. */}}
{{- define "portdrift.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels: {{- include "portdrift.labels" .root | nindent 4 }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
{{- end -}}

{{/* docs/security.md gives the reason for each. */}}
{{- define "portdrift.agentCapabilities" -}}[NET_ADMIN, SYS_PTRACE, DAC_READ_SEARCH]{{- end -}}
