apiVersion: v1
kind: Service
metadata:
  name: {{ include "portdrift.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "portdrift.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector: {{- include "portdrift.controllerSelector" . | nindent 4 }}
  ports:
    {{- if not .Values.controller.httpLoopbackOnly }}
    - {name: http, port: 8080, targetPort: http}
    {{- end }}
    - {name: metrics, port: 9090, targetPort: metrics}
    {{- with .Values.service.extraPorts }}{{ toYaml . | nindent 4 }}{{ end }}
