{{- $name := include "portdrift.fullname" . }}
{{- /* The names are fixed, because a refused command must name them and cannot look them up. */}}
{{- range $role := list "reader" "scanner" }}
---
# For people who run the commands. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portdrift-{{ $role }}
  labels: {{- include "portdrift.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, nodes, services, namespaces, persistentvolumes, persistentvolumeclaims, events, replicationcontrollers]
    verbs: [get, list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list]
  # Leases show whether the scheduler and the kubelets are alive.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-ignore, {{ $name }}-state, {{ $name }}-history]
    verbs: [get]
  - apiGroups: [portdrift.dev]
    resources: [portreports]
    {{- if eq $role "scanner" }}
    # A scan request is a patch of the spec. The status is out of reach.
    verbs: [get, list, patch]
    {{- else }}
    verbs: [get, list]
    {{- end }}
{{- end }}
