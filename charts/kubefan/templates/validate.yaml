{{- /* Mistakes that involve two values, or that the schema could not explain. */}}
{{- $values := .Values }}

{{- /* RBAC takes any name, so a wrong one would only leave its resource forwarded. */}}
{{- $core := splitList " " "configmaps endpoints limitranges namespaces nodes persistentvolumeclaims persistentvolumes pods podtemplates replicationcontrollers resourcequotas serviceaccounts services" }}
{{- range concat (default list $values.mirror.resources) (default list $values.mirror.extraResources) }}
  {{- $unversioned := regexReplaceAll "^([^.]+)\\.v[0-9]+(?:(?:alpha|beta)[0-9]+)?(\\.|$)" . "${1}${2}" }}
  {{- if eq $unversioned "secrets" }}
    {{- fail "secrets may not be listed among the mirrored resources; set mirror.secrets=true" }}
  {{- else if ne $unversioned . }}
    {{- fail (printf "name the mirrored resource %s without its version, as %s" . $unversioned) }}
  {{- else if not (or (contains "." .) (has . $core)) }}
    {{- fail (printf "the core group has no %s to mirror; give the plural and the group, as in ingresses.networking.k8s.io" .) }}
  {{- end }}
{{- end }}
{{- $mirrored := include "kubefan.mirroredResources" . | fromJsonArray }}
{{- range concat (default list $values.mirror.warm) (default list $values.mirror.cachedGets) }}
  {{- if not (has (splitList "/" . | first) $mirrored) }}
    {{- fail (printf "%s is in mirror.warm or mirror.cachedGets, but may not be mirrored; name one of %s, or add it to mirror.extraResources" . (join ", " $mirrored)) }}
  {{- end }}
{{- end }}

{{- if ne (eq $values.tls.source "secret") (not (empty $values.tls.existingSecret)) }}
  {{- fail "tls.source=secret and tls.existingSecret go together" }}
{{- end }}
{{- with $values.tls.ca }}
  {{- if or (contains "PRIVATE KEY" .) (not (contains "BEGIN CERTIFICATE" .)) }}
    {{- fail "tls.ca is published, and must be certificates in PEM with no key; give it with --set-file tls.ca=ca.crt" }}
  {{- end }}
{{- end }}
{{- if and $values.tls.issuerRef (ne $values.tls.source "cert-manager") }}
  {{- fail "tls.issuerRef needs tls.source=cert-manager" }}
{{- end }}

{{- if $values.hostNetwork.enabled }}
  {{- $upstream := default "" $values.hostNetwork.upstream }}
  {{- if not (regexMatch "^([A-Za-z0-9.-]+|\\[[0-9A-Fa-f:]+\\]):[0-9]+$" $upstream) }}
    {{- fail (printf "hostNetwork.upstream must be kube-apiserver's HOST:PORT, such as 10.0.0.1:6443, not %q" $upstream) }}
  {{- end }}
{{- else if or $values.hostNetwork.upstream $values.hostNetwork.address }}
  {{- fail "hostNetwork.upstream and hostNetwork.address need hostNetwork.enabled=true" }}
{{- end }}
{{- if eq (int (include "kubefan.apiPort" .)) (int $values.ports.nodeView) }}
  {{- fail "ports.api and ports.nodeView must differ" }}
{{- end }}

{{- if $values.node.enabled }}
  {{- with ($values.node.kubelet).ca }}
    {{- if or (contains "PRIVATE KEY" .) (not (contains "BEGIN CERTIFICATE" .)) }}
      {{- fail "node.kubelet.ca must be certificates in PEM with no key; give it with --set-file node.kubelet.ca=ca.crt" }}
    {{- else if not $values.node.kubelet.url }}
      {{- fail "node.kubelet.ca has no use without node.kubelet.url" }}
    {{- end }}
  {{- end }}
  {{- if and $values.node.secrets (not $values.mirror.secrets) }}
    {{- fail "node.secrets needs mirror.secrets=true, since a node gets its Secrets from the gateway's mirror" }}
  {{- end }}
  {{- if ne (eq $values.tls.source "secret") (not (empty $values.node.existingSecret)) }}
    {{- fail "with node.enabled, tls.source=secret and node.existingSecret go together" }}
  {{- end }}
  {{- if and $values.node.existingSecret (eq (toString $values.node.existingSecret) (toString $values.tls.existingSecret)) }}
    {{- fail "node.existingSecret must not be the gateway's, or any node could pass for the gateway and collect its callers' tokens" }}
  {{- end }}
{{- end }}
