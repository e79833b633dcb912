{{- $gateway := list . "gateway" }}
{{- $name := include "kubefan.name" . }}
# How to reach and trust the gateway. kubefan inject reads it.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "kubefan.metadata" $gateway | nindent 2 }}
data:
  address: {{ include "kubefan.serviceHost" $gateway }}:443
  nodeViewAddress: {{ include "kubefan.serviceHost" $gateway }}:{{ .Values.ports.nodeView }}
  {{- with .Values.hostNetwork.address }}
  {{- $host := ternary (print "[" . "]") . (contains ":" .) }}
  hostAddress: "{{ $host }}:{{ $.Values.ports.api }}"
  hostNodeViewAddress: "{{ $host }}:{{ $.Values.ports.nodeView }}"
  {{- end }}
  {{- with include "kubefan.publishedCA" . }}
  ca.crt: {{ quote . }}
  {{- else }}
  caSecret: {{ include "kubefan.tlsSecret" $gateway | quote }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "kubefan.metadata" (list . "gateway" "-published") | nindent 2 }}
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ $name }}, kube-root-ca.crt]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "kubefan.metadata" (list . "gateway" "-published") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-published}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
