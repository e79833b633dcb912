{{- if .Values.node.enabled }}
{{- $node := list . "node" }}
{{- $gateway := list . "gateway" }}
{{- $referenced := include "kubefan.referencedResources" . | fromJsonArray }}
{{- $kubelet := .Values.node.kubelet | default dict }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "kubefan.metadata" $node | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "kubefan.selector" $node | nindent 6 }}
  updateStrategy:
    # A node's pods have no other replica to turn to.
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "kubefan.labels" $node | nindent 8 }}
        kubefan.io/inject: "false"
      annotations:
        kubefan.io/inject: "false"
        {{- with $kubelet.ca }}
        # The process reads it only at start, and here a change restarts the pods.
        kubefan.io/kubelet-ca: {{ quote . }}
        {{- end }}
    spec:
      {{- include "kubefan.pod" $node | nindent 6 }}
      {{- pick .Values.node "priorityClassName" "nodeSelector" "tolerations" | toYaml | nindent 6 }}
      containers:
      - {{- include "kubefan.container" . | nindent 8 }}
        args:
        - node
        - --node-name=$(NODE_NAME)
        - --resources={{ concat (list "pods" "nodes") $referenced | join "," }}
        {{- with .Values.node.cachedGets }}
        - --cached-gets={{ join "," . }}
        {{- end }}
        - --secure-port=6443
        {{- include "kubefan.servingArgs" . | nindent 8 }}
        {{- include "kubefan.certificateArgs" . | nindent 8 }}
        {{- with $kubelet.url }}
        - {{ print "--kubelet-url=" . | quote }}
        - --kubelet-certificate-authority=/etc/kubefan/kubelet/ca.crt
        {{- end }}
        {{- range .Values.node.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        - name: NODE_IP
          valueFrom:
            fieldRef: {fieldPath: status.hostIP}
        - name: KUBERNETES_SERVICE_HOST
          value: {{ include "kubefan.serviceHost" $gateway }}
        - name: KUBERNETES_SERVICE_PORT
          value: {{ include "kubefan.servicePort" . | quote }}
        ports:
        - {name: api, containerPort: 6443}
        resources: {{- toYaml .Values.node.resources | nindent 10 }}
        volumeMounts:
        - {name: tls, mountPath: /etc/kubefan/tls, readOnly: true}
        - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        {{- if $kubelet.url }}
        - {name: kubelet-ca, mountPath: /etc/kubefan/kubelet, readOnly: true}
        {{- end }}
      volumes:
      {{- if $kubelet.url }}
      - name: kubelet-ca
        projected:
          sources:
          {{- if $kubelet.ca }}
          - downwardAPI:
              items: [{path: ca.crt, fieldRef: {fieldPath: "metadata.annotations['kubefan.io/kubelet-ca']"}}]
          {{- else }}
          - configMap:
              name: kube-root-ca.crt
              items: [{key: ca.crt, path: ca.crt}]
          {{- end }}
      {{- end }}
      - name: tls
        secret: {secretName: {{ include "kubefan.tlsSecret" $node | quote }}}
      - name: api-access
        projected:
          sources:
          - serviceAccountToken: {path: token, expirationSeconds: 3607}
          # Not from the gateway's Secret, which every kubelet could then read, key and all.
          - secret:
              name: {{ include "kubefan.tlsSecret" $node | quote }}
              items: [{key: ca.crt, path: ca.crt}]
---
apiVersion: v1
kind: Service
metadata: {{- include "kubefan.metadata" $node | nindent 2 }}
spec:
  internalTrafficPolicy: Local
  selector: {{- include "kubefan.selector" $node | nindent 4 }}
  ports:
  - {name: api, port: 443, targetPort: api}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "kubefan.metadata" $node | nindent 2 }}

{{- $rules := include "kubefan.reviewRules" . | fromYamlArray }}
{{- if .Values.node.followRBAC }}
  {{- $rules = concat $rules (include "kubefan.revocationRules" . | fromYamlArray) }}
{{- end }}
{{- $rules = append $rules (dict "apiGroups" (list "node.kubefan.io") "resources" (concat (list "pods" "nodes") $referenced) "verbs" (list "list" "watch")) }}
{{- include "kubefan.grant" (list . "node" "" $rules) }}
{{- end }}
