{{- if .Values.probe.enabled }}
{{- $namespace := .Values.probe.namespace }}
{{- if or (has $namespace (list .Release.Namespace "default")) (hasPrefix "kube-" $namespace) }}
{{- fail (printf "probe.namespace cannot be %q: no pod can run in it, so it needs a namespace of its own" $namespace) }}
{{- end }}
{{- $name := printf "%s-probes" (include "portdrift.fullname" .) -}}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace | quote }}
  labels:
    {{- include "portdrift.labels" . | nindent 4 }}
    # Every other level forbids hostPorts. The admission policy is stricter than any of them.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "portdrift.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, delete]
  # A Job that makes no pod owns the probes, so that its TTL removes them if their caller dies.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete]
  {{- if .Values.openshift.enabled }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [hostnetwork-v2]
    verbs: [use]
  {{- end }}
---
{{ include "portdrift.binding" (dict "root" . "name" $name "account" (include "portdrift.controller" .) "namespace" $namespace) }}
{{- end }}
