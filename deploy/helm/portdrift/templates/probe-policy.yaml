{{- if .Values.probe.enabled }}
{{- $name := printf "%s-probes" (include "portdrift.fullname" .) -}}
# Holds for every user, the Job controller and the scheduler included.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "portdrift.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Values.probe.namespace | quote }}
    # `scope` repeats its default. Without it, every `kubectl apply` would replace this list.
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: [pods, pods/binding, bindings]
        operations: [CREATE]
        scope: "*"
      - apiGroups: [batch]
        apiVersions: ["*"]
        resources: [jobs]
        operations: [CREATE, UPDATE]
        scope: "*"
  variables:
    - {name: isPod, expression: request.kind.kind == "Pod"}
    - {name: isJob, expression: request.kind.kind == "Job"}
    # One policy serves three kinds, so the spec has no single type.
    - {name: spec, expression: dyn(object).spec}
  validations:
    - expression: variables.isPod || variables.isJob
      reason: Forbidden
      message: a probe is never bound to a node
    - expression: >-
        !variables.isJob || (variables.spec.?completions.orValue(1) == 0 && variables.spec.?parallelism.orValue(1) == 0)
      reason: Forbidden
      message: a Job that owns probes makes no pod, so it has completions 0 and parallelism 0
    - expression: >-
        !variables.isPod || variables.spec.?nodeName.orValue("") == ""
      reason: Forbidden
      message: a probe has no nodeName
    - expression: >-
        !variables.isPod || (size(variables.spec.containers) == 1 && !has(variables.spec.initContainers)
        && variables.spec.containers[0].image == "portdrift.invalid/never-runs")
      reason: Forbidden
      message: a probe has one container, of the image portdrift.invalid/never-runs
    - expression: >-
        !variables.isPod || variables.spec.containers.all(c,
        c.?resources.?requests[?"portdrift.dev/unobtainable"].orValue("0") == "1")
      reason: Forbidden
      message: a probe requests one portdrift.dev/unobtainable, which no node has
    - expression: >-
        !variables.isPod || !(has(variables.spec.volumes) || has(variables.spec.resourceClaims)
        || variables.spec.?automountServiceAccountToken.orValue(true) || variables.spec.?hostNetwork.orValue(false)
        || variables.spec.?hostPID.orValue(false) || variables.spec.?hostIPC.orValue(false))
      reason: Forbidden
      message: a probe has no volume, claim, token or host namespace
---
{{ include "portdrift.policyBinding" (dict "root" . "name" $name) }}
{{- end }}
