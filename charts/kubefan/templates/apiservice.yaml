{{- if .Values.apiService.enabled }}
{{- $name := include "kubefan.name" . }}
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.bulk.k8s.io
  labels: {{- include "kubefan.labels" (list . "gateway") | nindent 4 }}
  {{- include "kubefan.caAnnotations" . | nindent 2 }}
spec:
  group: bulk.k8s.io
  version: v1alpha1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: {{ quote .Release.Namespace }}, name: {{ $name }}, port: {{ include "kubefan.servicePort" . }}}
  {{- include "kubefan.caBundle" . | nindent 2 }}
---
# This lets nobody read anything new: the gateway authorizes each operation by itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "kubefan.clusterMetadata" (list . "gateway" "-bulk") | nindent 2 }}
rules:
- {apiGroups: [bulk.k8s.io], resources: [bulkgetoperations], verbs: [create, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "kubefan.clusterMetadata" (list . "gateway" "-bulk") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-bulk}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
