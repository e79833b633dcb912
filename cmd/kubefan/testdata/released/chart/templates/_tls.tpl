{{/* The Secret with a component's certificate, its key and ca.crt. Takes (list $ COMPONENT). */}}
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

{{/* The chart's own CA, as the JSON of a Secret's data: the one in the cluster, or else a new one. */}}
{{- define "kubefan.ownCA" -}}
{{- /* Kept in .Values, which all templates share, so that they all get the same new one. */}}
{{- if not .Values.ownCA }}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace (print (include "kubefan.name" .) "-ca")).data }}
  {{- if not $data }}
    {{- $ca := genCA "kubefan-ca" 3650 }}
    {{- $data = dict "tls.crt" (b64enc $ca.Cert) "tls.key" (b64enc $ca.Key) }}
  {{- end }}
  {{- $_ := set .Values "ownCA" (pick $data "tls.crt" "tls.key") }}
{{- end }}
{{- toJson .Values.ownCA }}
{{- end }}

{{/* What the gateway's clients should trust, in PEM, or nothing if only its Secret has that. */}}
{{- define "kubefan.publishedCA" -}}
{{- if .Values.tls.ca }}
  {{- .Values.tls.ca }}
{{- else if eq .Values.tls.source "chart" }}
  {{- get (include "kubefan.ownCA" . | fromJson) "tls.crt" | b64dec }}
{{- end }}
{{- end }}
