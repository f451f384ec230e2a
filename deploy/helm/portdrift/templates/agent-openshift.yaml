{{- if .Values.openshift.enabled }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ include "portdrift.agent" . }}
  labels: {{- include "portdrift.labels" . | nindent 4 }}
users:
  - system:serviceaccount:{{ .Release.Namespace }}:{{ include "portdrift.agent" . }}
allowHostNetwork: true
allowHostPID: true
allowHostIPC: false
allowHostPorts: false
allowHostDirVolumePlugin: false
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
allowedCapabilities: {{ include "portdrift.agentCapabilities" . }}
requiredDropCapabilities: [ALL]
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [emptyDir, projected]
{{- end }}
