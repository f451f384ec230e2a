{{- $controller := .Values.controller }}
{{- $name := include "portdrift.controller" . }}
{{- $baseline := dict "baseline" .Values.baseline | toYaml }}
{{- $ignore := dict "ignore" .Values.ignore | toYaml -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "portdrift.fullname" . }}-ignore
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "portdrift.labels" . | nindent 4 }}
data:
  ignore.yaml: | {{- $ignore | nindent 4 }}
  {{- if .Values.baseline }}
  baseline.yaml: | {{- $baseline | nindent 4 }}
  {{- end }}
  {{- with .Values.schedulerNames }}
  scheduler-names: {{ join " " . | quote }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "portdrift.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
spec:
  replicas: {{ $controller.replicas }}
  selector:
    matchLabels: {{- include "portdrift.controllerSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "portdrift.labels" . | nindent 8 }}
        app.kubernetes.io/component: controller
        {{- with $controller.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        # The rules are read at start, so a change must roll the pods.
        checksum/ignore: {{ sha256sum $ignore | quote }}
        {{- if .Values.baseline }}
        checksum/baseline: {{ sha256sum $baseline | quote }}
        {{- end }}
        kubectl.kubernetes.io/default-container: controller
        {{- with $controller.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include "portdrift.placement" $controller | trim | nindent 6 }}
      topologySpreadConstraints:
        {{- with $controller.topologySpreadConstraints }}{{ toYaml . | nindent 8 }}{{ else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "portdrift.controllerSelector" . | nindent 14 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- if not .Values.openshift.enabled }}
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: {{ include "portdrift.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --grace={{ $controller.grace }}
            - --ignore-file=/etc/portdrift/ignore.yaml
            {{- if .Values.baseline }}
            - --baseline=/etc/portdrift/baseline.yaml
            {{- end }}
            - --state-name={{ include "portdrift.fullname" . }}
            - --owner-deployment={{ $name }}
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- if $controller.httpLoopbackOnly }}
            - --http-address=127.0.0.1:8080
            {{- end }}
            {{- if .Values.probe.enabled }}
            - --probe
            - --probe-namespace={{ .Values.probe.namespace }}
            {{- end }}
            {{- with $controller.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            # Who may read port 8080. The controller checks this itself, as not every network enforces policies.
            - name: PORTDRIFT_HTTP_FROM
              value: {{ .Values.networkPolicy.httpFrom | default list | toJson | quote }}
            {{- with $controller.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 10
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 5
          resources: {{- toYaml $controller.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ignore, mountPath: /etc/portdrift, readOnly: true}
        {{- with $controller.extraContainers }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
        - name: ignore
          configMap: {name: {{ include "portdrift.fullname" . }}-ignore}
        {{- with $controller.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- /* A budget that lets the only replica go protects nothing, and kubectl calls every budget "configured". */}}
{{- $isIdle := and (eq (int $controller.replicas) 1) (eq (toString $controller.podDisruptionBudget.maxUnavailable) "1") }}
{{- if and $controller.podDisruptionBudget.enabled (not $isIdle) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "portdrift.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ $controller.podDisruptionBudget.maxUnavailable }}
  # A broken auditor must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "portdrift.controllerSelector" . | nindent 6 }}
{{- end }}
