{{- $gateway := list . "gateway" }}
{{- $name := include "kubefan.name" . }}
{{- $labels := include "kubefan.labels" $gateway | fromYaml }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "kubefan.clusterMetadata" (list . "gateway" "-monitoring") | nindent 2 }}
rules:
- {nonResourceURLs: [/kubefan/metrics, /kubefan/status], verbs: [get]}

{{- with .Values.monitoring.readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "kubefan.clusterMetadata" (list $ "gateway" "-monitoring") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-monitoring}
subjects: {{- toYaml . | nindent 0 }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ $name }}
  labels: {{- merge dict $labels (default dict .Values.monitoring.serviceMonitor.labels) | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "kubefan.selector" $gateway | nindent 6 }}
  endpoints:
  - port: api
    scheme: https
    path: /kubefan/metrics
    interval: {{ quote .Values.monitoring.serviceMonitor.interval }}
    bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    tlsConfig:
      serverName: {{ include "kubefan.serviceHost" $gateway }}
      ca:
        {{- if eq .Values.tls.source "chart" }}
        configMap: {name: {{ $name }}, key: ca.crt}
        {{- else }}
        secret: {name: {{ include "kubefan.tlsSecret" $gateway | quote }}, key: ca.crt}
        {{- end }}
{{- end }}

{{- if .Values.monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ $name }}
  labels: {{- merge dict $labels (default dict .Values.monitoring.prometheusRule.labels) | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ $name }}-dashboard
  labels: {{- merge dict $labels (default dict .Values.monitoring.dashboard.labels) | toYaml | nindent 4 }}
data:
  kubefan.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
