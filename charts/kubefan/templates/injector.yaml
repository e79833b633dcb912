{{- if include "kubefan.injects" . }}
{{- $gateway := list . "gateway" }}
{{- $name := include "kubefan.name" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "kubefan.clusterMetadata" $gateway | nindent 2 }}
  {{- include "kubefan.caAnnotations" . | nindent 2 }}
# A pod matches at most one of these, and the path tells the gateway which. "misspelt" only warns.
webhooks:
{{- range $case := list "pod" "true" "node-view" "misspelt" }}
- name: {{ $case }}.inject.kubefan.io
  admissionReviewVersions: [v1]
  clientConfig:
    service: {namespace: {{ quote $.Release.Namespace }}, name: {{ $name }}, port: {{ include "kubefan.servicePort" $ }}, path: /kubefan/inject/{{ $case }}}
    {{- include "kubefan.caBundle" $ | nindent 4 }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  # A pod that starts while the gateway is away talks to kube-apiserver.
  failurePolicy: Ignore
  timeoutSeconds: 3
  sideEffects: None
  reinvocationPolicy: IfNeeded # for the sidecars that later webhooks add
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ include "kubefan.excludedNamespaces" $ }}}
    {{- if eq $case "pod" }}
    - {key: kubefan.io/inject, operator: NotIn, values: ["false"]}
    {{- else if eq $case "misspelt" }}
    - {key: kubefan.io/inject, operator: Exists}
    - {key: kubefan.io/inject, operator: NotIn, values: ["true", node-view, "false"]}
    {{- else }}
    - {key: kubefan.io/inject, operator: In, values: [{{ quote $case }}]}
    {{- end }}
  objectSelector:
    matchExpressions:
    {{- if eq $case "pod" }}
    - {key: kubefan.io/inject, operator: Exists}
    - {key: kubefan.io/inject, operator: NotIn, values: ["false"]}
    {{- else }}
    - {key: kubefan.io/inject, operator: DoesNotExist}
    {{- end }}
{{- end }}
---
# For the accounts of pods that are labelled node-view. The webhook cannot bind it for them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "kubefan.clusterMetadata" (list . "gateway" "-node-view") | nindent 2 }}
rules:
- {apiGroups: [node.kubefan.io], resources: [pods, nodes], verbs: [get, list, watch]}

{{- /* To leave alone a pod that a policy would keep from the gateway. */}}
{{- include "kubefan.grant" (list . "gateway" "-injector" (list
  (dict "apiGroups" (list "networking.k8s.io") "resources" (list "networkpolicies") "verbs" (list "list"))
  (dict "apiGroups" (list "") "resources" (list "namespaces") "resourceNames" (list .Release.Namespace) "verbs" (list "get")))) }}

{{- if and (ne .Values.tls.source "chart") (not .Values.tls.ca) }}
---
# To read the CA from the Secret that the gateway's pods mount in any case.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "kubefan.metadata" (list . "gateway" "-injector") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "kubefan.tlsSecret" $gateway | quote }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "kubefan.metadata" (list . "gateway" "-injector") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-injector}
subjects:
- {{ include "kubefan.subject" $gateway }}
{{- end }}
{{- end }}
