{{- if eq .Values.tls.source "chart" }}
{{- $ca := include "kubefan.ownCA" . | fromJson }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "kubefan.metadata" (list . "gateway" "-ca") | nindent 2 }}
  annotations:
    # Injected workloads trust this CA, so it outlives the release.
    helm.sh/resource-policy: keep
type: kubernetes.io/tls
data: {{- toYaml $ca | nindent 2 }}

{{- range ternary (list "gateway") (list "gateway" "node") (empty .Values.node.enabled) }}
{{- $names := include "kubefan.certificateNames" (list $ .) | fromJson }}
{{- $inputs := list $names (get $ca "tls.crt") | toJson | sha256sum }}
{{- $kept := lookup "v1" "Secret" $.Release.Namespace (include "kubefan.tlsSecret" (list $ .)) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "kubefan.metadata" (list $ . "-tls") | nindent 2 }}
  annotations:
    # The certificate is issued again when its names or its CA change.
    kubefan.io/issued-for: {{ quote $inputs }}
type: kubernetes.io/tls
data:
  ca.crt: {{ get $ca "tls.crt" }}
  {{- if eq $inputs (dig "metadata" "annotations" "kubefan.io/issued-for" "" $kept) }}
  {{- pick $kept.data "tls.crt" "tls.key" | toYaml | nindent 2 }}
  {{- else }}
  {{- $issued := genSignedCert (print "kubefan-" .) $names.ipAddresses $names.dnsNames 3650 (buildCustomCert (get $ca "tls.crt") (get $ca "tls.key")) }}
  tls.crt: {{ b64enc $issued.Cert }}
  tls.key: {{ b64enc $issued.Key }}
  {{- end }}
{{- end }}
{{- end }}
