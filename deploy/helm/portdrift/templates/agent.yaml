{{- $agent := .Values.agent }}
{{- $alive := "/run/portdrift/alive" }}
{{- $seLinux := $agent.seLinuxOptions | default (.Values.openshift.enabled | ternary (dict "type" "spc_t") dict) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "portdrift.agent" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "portdrift.labels" . | nindent 4 }}
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels: {{- include "portdrift.agentSelector" . | nindent 6 }}
  updateStrategy: {{- toYaml $agent.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "portdrift.labels" . | nindent 8 }}
        app.kubernetes.io/component: agent
        {{- with $agent.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with $agent.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "portdrift.agent" . }}
      hostNetwork: true
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include "portdrift.placement" $agent | trim | nindent 6 }}
      containers:
        - name: agent
          image: {{ include "portdrift.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --interval={{ $agent.interval }}
            # Unlike a hostPath, this outlives a runtime's restart and creates nothing on the node.
            - --host-root=/proc/1/root
            - --alive-file={{ $alive }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- if not .Values.cri.enabled }}
            - --no-cri
            {{- else if .Values.cri.socket }}
            - {{ printf "--cri-socket=%s" .Values.cri.socket | quote }}
            {{- end }}
            {{- with $agent.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- with $agent.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          # An exec probe costs more than a scan, so only the first is frequent.
          startupProbe:
            exec: {command: [/portdrift, alive, --file={{ $alive }}, --published]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          readinessProbe:
            exec: {command: [/portdrift, alive, --file={{ $alive }}, --published]}
            periodSeconds: 15
            timeoutSeconds: 10
          livenessProbe:
            exec: {command: [/portdrift, alive, --file={{ $alive }}]}
            periodSeconds: 60
            timeoutSeconds: 10
          resources: {{- toYaml $agent.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Added capabilities take effect only for root.
            runAsUser: 0
            runAsGroup: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: {{ include "portdrift.agentCapabilities" . }}
            seccompProfile: {type: RuntimeDefault}
            {{- with $agent.appArmorProfile }}
            appArmorProfile: {{- toYaml . | nindent 14 }}
            {{- end }}
            {{- with $seLinux }}
            seLinuxOptions: {{- toYaml . | nindent 14 }}
            {{- end }}
          volumeMounts:
            - {name: alive, mountPath: {{ dir $alive }}}
      volumes:
        - name: alive
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
