{{- if include "portdrift.since130" . }}
{{- $name := include "portdrift.agent" . -}}
# RBAC cannot say "only the report of the node that you run on".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "portdrift.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [portdrift.dev]
        apiVersions: ["*"]
        resources: [portreports, portreports/status]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: is-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
  validations:
    - expression: object.metadata.name == variables.node
      reason: Forbidden
      message: an agent may write only the report of its own node, with its pod's token
---
{{ include "portdrift.policyBinding" (dict "root" . "name" $name) }}
{{- end }}
