{{- $name := include "portdrift.controller" . }}
{{- $state := include "portdrift.fullname" . -}}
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
  - apiGroups: [""]
    resources: [pods, nodes, services, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  # For `trace`.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    verbs: [get, list, watch]
  # For `/why`, which reads a workload when it seems to lack pods.
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
  # A scan request is a patch of the spec. The status is out of reach.
  - apiGroups: [portdrift.dev]
    resources: [portreports]
    verbs: [get, list, watch, patch]
  # Only a pod's Events tell that its sandbox fails over a hostPort. They are listed for one such pod at a time.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch, list]
  - nonResourceURLs: [/version]
    verbs: [get]
---
{{ include "portdrift.binding" (dict "root" . "name" $name "account" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "portdrift.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $state }}]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $state }}-state, {{ $state }}-history]
    verbs: [get, patch]
  # RBAC cannot limit `create` by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
{{ include "portdrift.binding" (dict "root" . "name" $name "account" $name "namespace" .Release.Namespace) }}
---
{{- $leases := ternary "openshift-kube-scheduler" "kube-system" .Values.openshift.enabled }}
# Its lease tells whether the scheduler is alive.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $state }}-leases
  namespace: {{ $leases }}
  labels: {{- include "portdrift.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-scheduler]
    verbs: [get]
---
{{ include "portdrift.binding" (dict "root" . "name" (printf "%s-leases" $state) "account" $name "namespace" $leases) }}
---
# A kubelet is called stale only while it renews its lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $state }}-kubelets
  namespace: kube-node-lease
  labels: {{- include "portdrift.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
{{ include "portdrift.binding" (dict "root" . "name" (printf "%s-kubelets" $state) "account" $name "namespace" "kube-node-lease") }}
