apiVersion: v2
name: portdrift
description: Finds host ports on which the API server, the scheduler, the runtime and the kernel disagree
type: application
version: 0.2.0
appVersion: 0.2.0
# It needs Kubernetes 1.30. templates/agent-policy.yaml checks that, because `kubeVersion` cannot say why.
keywords: [hostport, scheduler, drift, networking, monitoring]
annotations:
  artifacthub.io/license: Apache-2.0
