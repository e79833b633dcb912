{{- $gateway := list . "gateway" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "kubefan.metadata" $gateway | nindent 2 }}
---
# To verify client certificates and front proxies.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  {{- include "kubefan.clusterMetadata" (list . "gateway" "-authentication-reader") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
- {{ include "kubefan.subject" $gateway }}

{{- $rules := print (include "kubefan.reviewRules" .) (include "kubefan.revocationRules" .) (include "kubefan.catalogRules" .) | fromYamlArray }}
{{- include "kubefan.grant" (list . "gateway" "" $rules) }}

{{- $byGroup := dict }}
{{- range include "kubefan.mirroredResources" . | fromJsonArray }}
  {{- $group := splitList "." . | rest | join "." }}
  {{- $_ := set $byGroup $group (append (get $byGroup $group | default list) (splitList "." . | first)) }}
{{- end }}
{{- $rules = list }}
{{- range $group, $resources := $byGroup }}
  {{- $rules = append $rules (dict "apiGroups" (list $group) "resources" $resources "verbs" (list "list" "watch")) }}
{{- end }}
{{- include "kubefan.grant" (list . "gateway" "-mirror" $rules) }}

{{- if .Values.impersonation.enabled }}
{{- $details := list "uids" }}
{{- range .Values.impersonation.userExtras }}
  {{- $details = append $details (print "userextras/" .) }}
{{- end }}
{{- include "kubefan.grant" (list . "gateway" "-impersonation" (list
  (dict "apiGroups" (list "") "resources" (list "groups" "serviceaccounts" "users") "verbs" (list "impersonate"))
  (dict "apiGroups" (list "authentication.k8s.io") "resources" $details "verbs" (list "impersonate")))) }}
{{- end }}
