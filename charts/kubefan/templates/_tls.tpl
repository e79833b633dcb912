{{/* The Secret with a component's certificate, its key and ca.crt. A gateway that keeps its own CA has none. Takes (list $ COMPONENT). */}}
{{- define "kubefan.tlsSecret" -}}
{{- $values := (first .).Values }}
{{- if ne $values.tls.source "secret" }}
  {{- include "kubefan.componentName" . }}-tls
{{- else }}
  {{- ternary $values.node.existingSecret $values.tls.existingSecret (eq (last .) "node") }}
{{- end }}
{{- end }}

{{/*
The names in a component's certificate, as JSON. Takes (list $ COMPONENT).
The node's key is on every node, so its certificate must not pass for the gateway's.
*/}}
{{- define "kubefan.certificateNames" -}}
{{- $values := (first .).Values }}
{{- $service := include "kubefan.serviceHost" . }}
{{- $hosts := list $service (print $service ".cluster.local") }}
{{- if eq (last .) "gateway" }}
  {{- /* localhost is for kubectl port-forward. */}}
  {{- $hosts = concat $hosts (list "localhost" "127.0.0.1" $values.service.clusterIP $values.hostNetwork.address) (default list $values.tls.extraHosts) }}
{{- end }}
{{- $names := dict "dnsNames" list "ipAddresses" list }}
{{- range compact $hosts | uniq }}
  {{- $kind := ternary "ipAddresses" "dnsNames" (regexMatch "^[0-9.]+$|:" .) }}
  {{- $_ := set $names $kind (append (get $names $kind) .) }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/*
How kube-apiserver is to trust the gateway, in an APIService or a webhook's configuration. With
tls.source=chart both are left out, and the gateway fills in the caBundle.
*/}}
{{- define "kubefan.caAnnotations" -}}
{{- if and (eq .Values.tls.source "cert-manager") (not .Values.tls.ca) -}}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "kubefan.name" . }}
{{- end }}
{{- end }}

{{- define "kubefan.caBundle" -}}
{{- if and .Values.tls.ca (ne .Values.tls.source "chart") -}}
caBundle: {{ b64enc .Values.tls.ca }}
{{- else if eq .Values.tls.source "secret" -}}
caBundle: {{ lookup "v1" "Secret" .Release.Namespace .Values.tls.existingSecret | dig "data" "ca.crt" "" |
  required "apiService.enabled and injector.enabled cannot look up the ca.crt of tls.existingSecret; give it with --set-file tls.ca=ca.crt" }}
{{- end }}
{{- end }}
