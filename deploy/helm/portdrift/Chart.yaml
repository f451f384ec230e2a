apiVersion: v2
name: portdrift
description: Finds host ports on which the API server, the scheduler, the runtime and the kernel disagree
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
keywords: [hostport, scheduler, drift, networking, monitoring]
annotations:
  artifacthub.io/license: Apache-2.0
