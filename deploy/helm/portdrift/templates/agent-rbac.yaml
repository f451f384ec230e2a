{{- $name := include "portdrift.agent" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "portdrift.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "portdrift.labels" . | nindent 4 }}
rules:
  - apiGroups: [portdrift.dev]
    resources: [portreports]
    verbs: [get, list, watch, create]
  - apiGroups: [portdrift.dev]
    resources: [portreports/status]
    verbs: [update, patch]
  # The Node owns its report, and an owner reference needs the UID.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # The API server's own addresses, for the time when the node's rules no longer translate its ClusterIP.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
---
{{ include "portdrift.binding" (dict "root" . "name" $name "account" $name) }}
