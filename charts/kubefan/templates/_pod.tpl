{{/* What the gateway's pods and the node's have in common. */}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "kubefan.pod" -}}
{{- $values := (first .).Values -}}
serviceAccountName: {{ include "kubefan.componentName" . }}
enableServiceLinks: false
securityContext: {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- /* 5 s of --shutdown-delay, 20 s to end watches and 5 s for other requests. */}}
terminationGracePeriodSeconds: 40
{{- with $values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
- name: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "kubefan.container" -}}
name: kubefan
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
startupProbe:
  httpGet: {scheme: HTTPS, port: api, path: /livez}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {scheme: HTTPS, port: api, path: /livez}
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {scheme: HTTPS, port: api, path: /readyz}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/*
The port that the gateway's pods serve the API on. A NetworkPolicy that lets a pod reach kube-apiserver
mostly allows 6443, but on the host's network kube-apiserver itself may have that.
*/}}
{{- define "kubefan.apiPort" -}}
{{- .Values.ports.api | default (ternary 6443 8443 (empty .Values.hostNetwork.enabled)) }}
{{- end }}

{{- define "kubefan.servicePort" -}}
{{- .Values.service.port | default 443 }}
{{- end }}

{{- define "kubefan.gatewayPodLabels" -}}
{{- merge (dict "kubefan.io/inject" "false") (include "kubefan.labels" (list . "gateway") | fromYaml) (default dict .Values.podLabels) | toYaml }}
{{- end }}

{{- define "kubefan.servingArgs" -}}
- --bind-address=0.0.0.0
- --shutdown-delay=5s
{{- end }}

{{- define "kubefan.certificateArgs" -}}
- --tls-cert-file=/etc/kubefan/tls/tls.crt
- --tls-private-key-file=/etc/kubefan/tls/tls.key
{{- end }}
