image:
  # No image is published. Build the Dockerfile, push it and name it here.
  repository: localhost/portdrift
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:... Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""
# Added to every object.
commonLabels: {}

log:
  # text or json
  format: text
  level: info

crd:
  # Turn off where CRDs are managed apart from releases, and apply files/crd.json yourself.
  install: true

# Accepted drift. A rule matches a finding when all of its conditions do.
#  - kind: UndeclaredPort
#    namespace: monitoring
#    nodeSelector: {pool: edge}
#    ports: 9000-9100
#    process: node_exporter
#    reason: The exporter picks its own port
#    expires: 2027-01-31
ignore: []

# The ports that are expected on each group of nodes. With it, any other exposed port is a finding.
# `portdrift ports --baseline` writes it from the cluster as it is.
#  - name: edge
#    nodeSelector: {pool: edge}
#    ports: [22/TCP, 80/TCP, 10250/TCP, 30000-32767]
baseline: []

cri:
  # Off, the agent does not call the container runtime, and rules that need it become coverage gaps.
  enabled: true
  # The socket's path on the node. Empty searches the usual paths.
  socket: ""

probe:
  # Lets the controller read the scheduler's cache with pods that cannot run.
  enabled: false
  # Created and deleted with the release. No pod can run in it, so it must be used for nothing else.
  namespace: portdrift-probes

openshift:
  # Adds a SecurityContextConstraints for the agent, and lets OpenShift pick the controller's user.
  enabled: false

agent:
  # The time between scans.
  interval: 5s
  # The runtime's default profile hides which host process owns a socket.
  appArmorProfile:
    type: Unconfined
  # Where SELinux is enforced: {type: spc_t}, or {type: super_t} on Bottlerocket.
  seLinuxOptions: {}
  resources:
    # The agent uses less. But on a node whose CPU is in full use, this share decides whether a trace is answered in time.
    requests: {cpu: 25m, memory: 24Mi}
    limits: {memory: 128Mi}
  # A node without an agent is not audited, so every taint is tolerated.
  tolerations:
    - operator: Exists
  nodeSelector:
    kubernetes.io/os: linux
  # These nodes take no host-network pods.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
              - {key: type, operator: NotIn, values: [virtual-kubelet]}
  priorityClassName: ""
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  extraEnv: []

# More values of `schedulerName` that are profiles of kube-scheduler with its default filters. GKE's are known.
schedulerNames: []

controller:
  # Every replica serves. Only the leader writes Events and probes.
  replicas: 1
  # How long a mismatch must last before it is confirmed.
  grace: 30s
  # Serves the page and /drift on 127.0.0.1 only, for `kubectl port-forward` or an authenticating sidecar.
  httpLoopbackOnly: false
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  tolerations: []
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  # Empty spreads replicas over nodes where it can.
  topologySpreadConstraints: []
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  extraEnv: []
  extraContainers: []
  extraVolumes: []
  # With one replica and maxUnavailable 1, a budget would have no effect, so none is created.
  podDisruptionBudget:
    enabled: true
    maxUnavailable: 1

service:
  annotations: {}
  # For a sidecar's port.
  extraPorts: []

networkPolicy:
  # Creates the NetworkPolicy object. The controller applies httpFrom with or without it.
  enabled: true
  # Who may read the page and /drift, which map every open port in the cluster. The default is the
  # release's namespace, and [] is nobody. `kubectl port-forward` always works. A hostNetwork pod,
  # a node or the API server's proxy needs an ipBlock.
  httpFrom:
    - podSelector: {}
  # Who may scrape metrics. [] is everybody.
  metricsFrom: []
  # For a sidecar's port.
  extraIngress: []

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s

# Needs the Prometheus operator. Without it, load files/alerts.yaml as a rules file.
prometheusRule:
  enabled: false
  labels: {}
  # Where your copy of the docs/ folder can be read. Alerts link to pages under it.
  docsUrl: docs
  # Sources whose coverage gaps are expected here and do not alert.
  acceptedGaps: []

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
