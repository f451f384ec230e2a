# Valid objects, which mistakes.py changes at random. Each kind that makes pods gets the pod spec below.
pod:
  required:
    containers:
      - name: app
        image: example.com/app:1.0
        ports: [{name: http, containerPort: 8080, hostPort: 8080, protocol: TCP}, {containerPort: 53, protocol: UDP}]
  containerOptions:
    - {command: [app], args: [--port, "8080"], workingDir: /srv, imagePullPolicy: IfNotPresent}
    - env:
        - {name: MODE, value: live}
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: TOKEN, valueFrom: {secretKeyRef: {name: web, key: token, optional: true}}}
        - {name: LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
    - envFrom: [{configMapRef: {name: web}}, {prefix: DB_, secretRef: {name: db}}]
    - resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {cpu: 1, memory: 1Gi, example.com/gpu: 1}}
    - livenessProbe:
        httpGet: {path: /healthz, port: http, scheme: HTTP, httpHeaders: [{name: X-Probe, value: live}]}
        periodSeconds: 10
        successThreshold: 1
    - readinessProbe: {tcpSocket: {port: 8080}, initialDelaySeconds: 5}
      startupProbe: {exec: {command: [check]}, failureThreshold: 30}
    - lifecycle: {preStop: {sleep: {seconds: 5}}, postStart: {exec: {command: [warm]}}}
    - securityContext:
        runAsUser: 1000
        privileged: false
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
    - readinessProbe: {grpc: {port: 9000}, timeoutSeconds: 3}
      terminationMessagePolicy: FallbackToLogsOnError
      env: [{name: app.tier, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.labels['tier']"}}}]
    - securityContext: {privileged: true, appArmorProfile: {type: Localhost, localhostProfile: app}}
  options:
    - {hostPID: true, os: {name: linux}, subdomain: web, schedulingGates: [{name: example.com/quota}]}
    - securityContext:
        fsGroupChangePolicy: OnRootMismatch
        supplementalGroups: [10]
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}]
    - {hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet}
    - {nodeSelector: {kubernetes.io/os: linux}, terminationGracePeriodSeconds: 30}
    - tolerations:
        - {key: pool, operator: Equal, value: edge, effect: NoSchedule}
        - {operator: Exists, effect: NoExecute, tolerationSeconds: 60}
    - affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [edge]}]}]
    - affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}
    - topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}
    - initContainers:
        - {name: setup, image: example.com/setup}
        - {name: proxy, image: example.com/proxy, restartPolicy: Always, ports: [{containerPort: 15001}]}
    - {securityContext: {fsGroup: 2000, runAsNonRoot: true}, imagePullSecrets: [{name: registry}]}
    - hostname: web
      hostAliases: [{ip: 192.0.2.7, hostnames: [db.example.com]}]
      dnsConfig: {nameservers: [192.0.2.53], options: [{name: ndots, value: "2"}]}
  volumes:
    - {name: data, emptyDir: {sizeLimit: 1Gi}}
    - {name: data, configMap: {name: web, defaultMode: 420, items: [{key: a, path: a.conf}]}}
    - {name: data, secret: {secretName: web}}
    - {name: data, hostPath: {path: /var/log, type: Directory}}
    - {name: data, persistentVolumeClaim: {claimName: web}}
    - {name: data, nfs: {server: nas.example.com, path: /exports}}
    - {name: data, downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}}
    - name: data
      projected: {sources: [{serviceAccountToken: {path: token, expirationSeconds: 3600}}, {configMap: {name: ca}}]}
objects:
  - {apiVersion: v1, kind: Pod, spec: POD}
  - apiVersion: apps/v1
    kind: Deployment
    spec:
      replicas: 2
      selector: &selector {matchLabels: {app: web}}
      strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}}
      template: &template {metadata: {labels: {app: web, tier: front}}, spec: POD}
  - apiVersion: apps/v1
    kind: DaemonSet
    spec:
      selector: {matchExpressions: [{key: app, operator: In, values: [web]}]}
      minReadySeconds: 5
      updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1}}
      template: *template
  - apiVersion: apps/v1
    kind: StatefulSet
    spec: {serviceName: web, replicas: 3, podManagementPolicy: Parallel, selector: *selector, template: *template}
  - apiVersion: apps/v1
    kind: StatefulSet
    spec:
      selector: *selector
      updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}
      persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
      template:
        metadata: {labels: {app: web}}
        spec: {containers: [{name: db, image: example.com/db, volumeMounts: [{name: data, mountPath: /data}]}]}
      volumeClaimTemplates:
        - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
  - {apiVersion: apps/v1, kind: ReplicaSet, spec: {selector: *selector, template: *template}}
  - {apiVersion: v1, kind: ReplicationController, spec: {replicas: 1, selector: {app: web}, template: *template}}
  - {apiVersion: batch/v1, kind: Job, spec: &job {backoffLimit: 3, completions: 1, template: {spec: POD}}}
  - apiVersion: batch/v1
    kind: Job
    spec: {completionMode: Indexed, completions: 4, parallelism: 2, ttlSecondsAfterFinished: 60, template: {spec: POD}}
  - apiVersion: batch/v1
    kind: CronJob
    spec: {schedule: "*/5 1-6 * * mon", concurrencyPolicy: Forbid, jobTemplate: {spec: *job}}
  - apiVersion: v1
    kind: Service
    spec:
      type: NodePort
      selector: {app: web}
      externalTrafficPolicy: Local
      ports: [{name: http, port: 80, targetPort: http, nodePort: 30080}, {name: dns, port: 53, protocol: UDP}]
  - apiVersion: v1
    kind: Service
    spec:
      type: LoadBalancer
      selector: {app: web}
      sessionAffinity: ClientIP
      sessionAffinityConfig: {clientIP: {timeoutSeconds: 600}}
      ipFamilyPolicy: PreferDualStack
      internalTrafficPolicy: Cluster
      loadBalancerClass: example.com/balancer
      externalIPs: [192.0.2.1]
      loadBalancerSourceRanges: [192.0.2.0/24]
      ports: [{port: 443, targetPort: 8443, appProtocol: https}]
  - {apiVersion: v1, kind: Service, spec: {clusterIP: None, selector: {app: web}, ports: [{port: 5432}]}}
  - {apiVersion: v1, kind: Service, spec: {type: ExternalName, externalName: db.example.com}}
  - {apiVersion: v1, kind: ConfigMap, data: {mode: live, app.conf: "listen 80\nworkers 2\n"}}
  - {apiVersion: v1, kind: Secret, type: Opaque, data: {token: c2VjcmV0}, stringData: {user: admin}}
  - apiVersion: networking.k8s.io/v1
    kind: Ingress
    spec:
      ingressClassName: public
      defaultBackend: {resource: {apiGroup: example.com, kind: Bucket, name: assets}}
      tls: [{hosts: ["*.example.com"], secretName: web}]
      rules:
        - host: shop.example.com
          http:
            paths:
              - {path: /api, pathType: Prefix, backend: {service: {name: api, port: {number: 80}}}}
              - {path: /, pathType: ImplementationSpecific, backend: {service: {name: web, port: {name: http}}}}
  - apiVersion: networking.k8s.io/v1
    kind: IngressClass
    spec: {controller: example.com/ingress, parameters: {apiGroup: example.com, kind: Settings, name: public}}
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    spec:
      podSelector: *selector
      policyTypes: [Ingress, Egress]
      ingress: [{from: [{podSelector: *selector, namespaceSelector: {}}], ports: [{port: http}]}]
      egress:
        - to: [{ipBlock: {cidr: 192.0.2.0/24, except: [192.0.2.128/25]}}]
          ports: [{protocol: UDP, port: 5000, endPort: 5100}]
  - apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    spec:
      scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
      minReplicas: 2
      maxReplicas: 10
      metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}}]
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 300
          selectPolicy: Min
          policies: [{type: Pods, value: 1, periodSeconds: 60}]
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    spec: {minAvailable: 1, selector: *selector, unhealthyPodEvictionPolicy: AlwaysAllow}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    rules: [{apiGroups: [apps], resources: [deployments], resourceNames: [web], verbs: [get]}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: web}
    subjects:
      - {kind: ServiceAccount, name: web, namespace: shop}
      - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: on-call}
