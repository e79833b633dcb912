{{/* Short enough for a Service with "-node" after it. */}}
{{- define "kubefan.name" -}}
{{- ternary .Release.Name (print .Release.Name "-kubefan") (contains "kubefan" .Release.Name) | trunc 58 | trimSuffix "-" }}
{{- end }}

{{/* These take (list $ COMPONENT), where the component is "gateway" or "node". */}}

{{- define "kubefan.componentName" -}}
{{- include "kubefan.name" (first .) }}{{ if eq (last .) "node" }}-node{{ end }}
{{- end }}

{{- define "kubefan.serviceHost" -}}
{{- include "kubefan.componentName" . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{- define "kubefan.selector" -}}
app.kubernetes.io/name: kubefan
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "kubefan.labels" -}}
{{ include "kubefan.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* The metadata of an object that is named after its component, with an optional suffix: (list $ COMPONENT SUFFIX). */}}
{{- define "kubefan.clusterMetadata" -}}
{{- $component := slice . 0 2 -}}
name: {{ include "kubefan.componentName" $component }}{{ slice . 2 | join "" }}
labels: {{- include "kubefan.labels" $component | nindent 2 }}
{{- end }}

{{- define "kubefan.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "kubefan.clusterMetadata" . }}
{{- end }}

{{/* Not empty if the webhook is on. helm upgrade --reuse-values may leave the whole key out. */}}
{{- define "kubefan.injects" -}}
{{- if (.Values.injector).enabled }}true{{ end }}
{{- end }}

{{/* The namespaces for which kube-apiserver does not call the webhook, as JSON. */}}
{{- define "kubefan.excludedNamespaces" -}}
{{- $excluded := prepend (default list .Values.injector.excludedNamespaces) "kube-system" }}
{{- if eq .Values.tls.source "cert-manager" }}
  {{- $excluded = append $excluded "cert-manager" }}
{{- end }}
{{- uniq $excluded | toJson }}
{{- end }}
