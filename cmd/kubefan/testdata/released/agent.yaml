# What the first release of kubefan inject printed, with a word in place of the CAs.
apiVersion: v1
kind: ServiceAccount
metadata: {name: agent}
---
# The CAs of the kubefan gateway and of the cluster.
apiVersion: v1
data:
  ca.crt: BUNDLE
kind: ConfigMap
metadata:
  labels:
    kubefan.io/injected: "true"
  name: agent-daemonset-kubefan-ca
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      serviceAccountName: agent
      containers:
      - name: agent
        image: agent
        env:
        - name: KUBERNETES_SERVICE_HOST
          value: kubefan-host.kubefan-host.svc
        - name: KUBERNETES_SERVICE_PORT
          value: "443"
        - {name: KUBEFAN_TEST_AS_AGENT, value: "1"}
        volumeMounts:
        - name: kubefan-api-access
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
      volumes:
      - name: kubefan-api-access
        projected:
          sources:
          - serviceAccountToken:
              path: token
              expirationSeconds: 3607
          - configMap:
              name: agent-daemonset-kubefan-ca
              items:
              - key: ca.crt
                path: ca.crt
          - downwardAPI:
              items:
              - path: namespace
                fieldRef:
                  fieldPath: metadata.namespace
