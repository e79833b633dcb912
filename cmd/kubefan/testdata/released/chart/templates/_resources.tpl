{{/* Lists of resources, as PLURAL or PLURAL.GROUP, are passed between templates as JSON. */}}

{{/* What kubefan node serves beside Pods and the Node, by their plurals alone. */}}
{{- define "kubefan.referencedResources" -}}
{{- concat (default list .Values.node.serve) (ternary list (list "secrets") (empty .Values.node.secrets)) | default list | toJson }}
{{- end }}

{{/* What the gateway may mirror. */}}
{{- define "kubefan.mirroredResources" -}}
{{- $all := concat (default list .Values.mirror.resources) (default list .Values.mirror.extraResources) }}
{{- if .Values.mirror.secrets }}
  {{- $all = append $all "secrets" }}
{{- end }}
{{- if .Values.node.enabled }}
  {{- $all = concat $all (list "pods" "nodes") }}
  {{- range include "kubefan.referencedResources" . | fromJsonArray }}
    {{- $all = append $all (ternary "resourceclaims.resource.k8s.io" . (eq . "resourceclaims")) }}
  {{- end }}
  {{- /* A volume can bring a Secret into a node's view. */}}
  {{- if .Values.node.secrets }}
    {{- $all = append $all "persistentvolumes" }}
  {{- end }}
{{- end }}
{{- $all | default list | uniq | sortAlpha | toJson }}
{{- end }}
