{{- $values := .Values.flowControl | default dict }}
{{- if dig "enabled" true $values }}
{{- $gateway := list . "gateway" }}
# Every client behind the gateway waits for its reviews and proofs, so they do not share a queue
# with other service accounts. A forwarded request is classified as its own caller's.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {{- include "kubefan.clusterMetadata" (append $gateway "") | nindent 2 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ dig "shares" 40 $values }}
    lendablePercent: 50
    limitResponse:
      type: Queue
      # The gateway is one flow, and has up to 64 reviews under way in each replica.
      queuing: {queues: 8, handSize: 8, queueLengthLimit: 100}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{- include "kubefan.clusterMetadata" (append $gateway "") | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: {{ include "kubefan.componentName" $gateway }}}
  # After those of nodes and leader election, and before those of service accounts.
  matchingPrecedence: 700
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {namespace: {{ quote .Release.Namespace }}, name: {{ include "kubefan.componentName" $gateway }}}
    resourceRules:
    - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
    nonResourceRules:
    - {nonResourceURLs: ["*"], verbs: ["*"]}
{{- end }}
