{{/* A ClusterRole and its binding to a component's account. Takes (list $ COMPONENT SUFFIX RULES). */}}
{{- define "kubefan.grant" }}
{{- $component := slice . 0 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "kubefan.clusterMetadata" (initial .) | nindent 2 }}
rules: {{- toYaml (last .) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "kubefan.clusterMetadata" (initial .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "kubefan.componentName" $component }}{{ index . 2 }}}
subjects:
- {{ include "kubefan.subject" $component }}
{{- end }}

{{- define "kubefan.subject" -}}
{kind: ServiceAccount, namespace: {{ (first .).Release.Namespace | quote }}, name: {{ include "kubefan.componentName" . }}}
{{- end }}

{{/* To ask the cluster who a caller is, and what it may read. */}}
{{- define "kubefan.reviewRules" }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{/* To end a watch when its caller's access does. */}}
{{- define "kubefan.revocationRules" }}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings, clusterroles, rolebindings, roles], verbs: [list, watch]}
{{- end }}

{{/* To know which resources the cluster serves. */}}
{{- define "kubefan.catalogRules" }}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list, watch]}
{{- end }}
