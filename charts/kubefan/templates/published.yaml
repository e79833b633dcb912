{{- $gateway := list . "gateway" }}
{{- $name := include "kubefan.name" . }}
# How to reach and trust the gateway. kubefan inject, kubefan top and the webhook read it.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "kubefan.metadata" $gateway | nindent 2 }}
data:
  address: {{ include "kubefan.serviceHost" $gateway }}:{{ include "kubefan.servicePort" . }}
  nodeViewAddress: {{ include "kubefan.serviceHost" $gateway }}:{{ .Values.ports.nodeView }}
  {{- with .Values.hostNetwork.address }}
  {{- $host := ternary (print "[" . "]") . (contains ":" .) }}
  hostAddress: "{{ $host }}:{{ include "kubefan.apiPort" $ }}"
  hostNodeViewAddress: "{{ $host }}:{{ $.Values.ports.nodeView }}"
  {{- end }}
  # What a NetworkPolicy must allow. It cannot select pods that are on the host's network.
  podPort: {{ include "kubefan.apiPort" . | quote }}
  nodeViewPodPort: {{ quote .Values.ports.nodeView }}
  podLabels: {{ ternary (include "kubefan.gatewayPodLabels" . | fromYaml | toJson) "null" (empty .Values.hostNetwork.enabled) | quote }}
  {{- if include "kubefan.injects" . }}
  excludedNamespaces: {{ include "kubefan.excludedNamespaces" . | quote }}
  {{- end }}
  {{- if eq .Values.tls.source "chart" }}
  # The gateway adds ca.crt and clusterIP.
  {{- with .Values.tls.ca }}
  extra-ca.crt: {{ quote . }}
  {{- end }}
  {{- else }}
  {{- with .Values.tls.ca }}
  ca.crt: {{ quote . }}
  {{- else }}
  caSecret: {{ include "kubefan.tlsSecret" $gateway | quote }}
  {{- end }}
  {{- /* Only then is the certificate known to have that address. */}}
  {{- $certified := or (eq .Values.tls.source "cert-manager") (has .Values.service.clusterIP (default list .Values.tls.extraHosts)) }}
  fixedClusterIP: {{ ternary (default "" .Values.service.clusterIP) "" $certified | quote }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "kubefan.metadata" (list . "gateway" "-published") | nindent 2 }}
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ $name }}, kube-root-ca.crt, openshift-service-ca.crt]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "kubefan.metadata" (list . "gateway" "-published") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-published}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
