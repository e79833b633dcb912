{{- if eq .Values.tls.source "chart" }}
{{- $gateway := list . "gateway" }}
{{- $name := include "kubefan.name" . }}
{{- $secrets := list (print $name "-ca") }}
{{- if .Values.node.enabled }}
  {{- $secrets = append $secrets (include "kubefan.tlsSecret" (list . "node")) }}
{{- end }}
# The gateway makes its CA, keeps it in a Secret, and publishes it. The chart does not render that
# Secret, so no upgrade or uninstall touches it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "kubefan.metadata" (list . "gateway" "-ca") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson $secrets }}, verbs: [get, list, watch, create, update, patch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [services], resourceNames: [{{ $name }}], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "kubefan.metadata" (list . "gateway" "-ca") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-ca}
subjects:
- {{ include "kubefan.subject" $gateway }}

{{- $rules := list }}
{{- if .Values.apiService.enabled }}
  {{- $rules = append $rules (dict "apiGroups" (list "apiregistration.k8s.io") "resources" (list "apiservices")
    "resourceNames" (list "v1alpha1.bulk.k8s.io") "verbs" (list "get" "patch")) }}
{{- end }}
{{- if include "kubefan.injects" . }}
  {{- $rules = append $rules (dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations")
    "resourceNames" (list $name) "verbs" (list "get" "list" "watch" "update")) }}
{{- end }}
{{- if $rules }}
{{- include "kubefan.grant" (list . "gateway" "-ca-bundles" $rules) }}
{{- end }}
{{- end }}
