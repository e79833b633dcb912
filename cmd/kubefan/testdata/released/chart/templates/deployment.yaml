{{- $gateway := list . "gateway" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "kubefan.metadata" $gateway | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "kubefan.selector" $gateway | nindent 6 }}
  strategy:
    {{- if .Values.hostNetwork.enabled }}
    # A further replica might find no node with its ports free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels: {{- merge (include "kubefan.labels" $gateway | fromYaml) (default dict .Values.podLabels) | toYaml | nindent 8 }}
      annotations: {{- merge (dict "kubefan.io/inject" "false") (default dict .Values.podAnnotations) | toYaml | nindent 8 }}
    spec:
      {{- include "kubefan.pod" $gateway | nindent 6 }}
      {{- $tolerations := default list .Values.tolerations }}
      {{- if .Values.hostNetwork.enabled }}
      hostNetwork: true
      dnsPolicy: Default
      {{- range list "not-ready" "network-unavailable" }}
        {{- $tolerations = append $tolerations (dict "key" (print "node.kubernetes.io/" .) "operator" "Exists") }}
      {{- end }}
      {{- end }}
      tolerations: {{- toYaml $tolerations | nindent 8 }}
      {{- pick .Values "priorityClassName" "nodeSelector" "affinity" | toYaml | nindent 6 }}
      topologySpreadConstraints:
      {{- range $topology, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
      - topologyKey: {{ $topology }}
        whenUnsatisfiable: {{ $otherwise }}
        maxSkew: 1
        nodeTaintsPolicy: Honor
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: {{- include "kubefan.selector" $gateway | nindent 12 }}
      {{- end }}
      containers:
      - {{- include "kubefan.container" . | nindent 8 }}
        args:
        - serve
        - --secure-port={{ .Values.ports.api }}
        - --node-view-port={{ .Values.ports.nodeView }}
        {{- include "kubefan.servingArgs" . | nindent 8 }}
        {{- with .Values.mirror.warm }}
        - --warm={{ join "," . }}
        {{- end }}
        {{- with .Values.mirror.cachedGets }}
        - --cached-gets={{ join "," . }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        {{- if or .Values.hostNetwork.enabled .Values.extraEnv }}
        env:
        {{- with .Values.hostNetwork.upstream }}
        - name: KUBERNETES_SERVICE_HOST
          value: {{ regexReplaceAll "^\\[|\\]?:[0-9]+$" . "" | quote }}
        - name: KUBERNETES_SERVICE_PORT
          value: {{ splitList ":" . | last | quote }}
        {{- end }}
        {{- with .Values.extraEnv }}{{ toYaml . | nindent 8 }}{{ end }}
        {{- end }}
        ports:
        - {name: api, containerPort: {{ .Values.ports.api }}}
        - {name: node-view, containerPort: {{ .Values.ports.nodeView }}}
        resources: {{- toYaml .Values.resources | nindent 10 }}
        volumeMounts:
        - {name: tls, mountPath: /etc/kubefan/tls, readOnly: true}
        {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
      - name: tls
        secret: {secretName: {{ include "kubefan.tlsSecret" $gateway | quote }}}
      {{- with .Values.extraVolumes }}{{ toYaml . | nindent 6 }}{{ end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "kubefan.metadata" $gateway | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "kubefan.selector" $gateway | nindent 6 }}
{{- end }}
