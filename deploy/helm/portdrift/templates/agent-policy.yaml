{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail (printf "portdrift needs Kubernetes 1.30 or later, and this cluster is %s. Before 1.30 there are no admission policies, so the agent of any node could write the report of every other, and with it the commands that portdrift tells you to run. Upgrade the cluster, or use `portdrift check --node` and `portdrift why`, which need nothing installed. With `helm template`, pass --kube-version" .Capabilities.KubeVersion.Version) }}
{{- end }}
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
    # `scope` repeats its default. Without it, every `kubectl apply` would replace this list.
    resourceRules:
      - apiGroups: [portdrift.dev]
        apiVersions: ["*"]
        resources: [portreports, portreports/status]
        operations: [CREATE, UPDATE]
        scope: "*"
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
