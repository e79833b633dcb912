{{- $classes := list }}
{{- range list .Values.priorityClassName (ternary "" .Values.node.priorityClassName (empty .Values.node.enabled)) }}
  {{- if has . (list "system-cluster-critical" "system-node-critical") }}
    {{- $classes = append $classes . }}
  {{- end }}
{{- end }}
{{- if and $classes (ne .Release.Namespace "kube-system") }}
# GKE admits a pod with one of these classes outside kube-system only if a quota covers it.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "kubefan.metadata" (list . "gateway" "-critical-pods") | nindent 2 }}
spec:
  hard: {pods: 1M} # no limit is meant
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: {{ uniq $classes | toJson }}}
{{- end }}
