{{- $gateway := list . "gateway" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "kubefan.metadata" $gateway | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "kubefan.selector" $gateway | nindent 4 }}
  ports:
  - {name: api, port: {{ include "kubefan.servicePort" . }}, targetPort: api}
  - {name: node-view, port: {{ .Values.ports.nodeView }}, targetPort: node-view}
