# A log shipper.
apiVersion: v1
kind: ServiceAccount
metadata: {name: agent,   namespace: logging}   # spaced oddly

---
# Lets a pod read its own node's Pods and Node through kubefan, and nothing elsewhere.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    kubefan.io/injected: "true"
  name: kubefan-node-view:logging:daemonset:agent
rules:
- apiGroups:
  - node.kubefan.io
  resources:
  - pods
  - nodes
  verbs:
  - get
  - list
  - watch
---
# The account is confined to its node once its other grants on pods and nodes are removed.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    kubefan.io/injected: "true"
  name: kubefan-node-view:logging:daemonset:agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubefan-node-view:logging:daemonset:agent
subjects:
- kind: ServiceAccount
  name: agent
  namespace: logging
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent # the shipper
  namespace: logging
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
      annotations:
        kubefan.io/ca-bundle: |
          BOTH CAS
    spec:
      serviceAccountName: agent
      initContainers:
        - name: setup
          image: agent
          env: # none yet
            - name: KUBERNETES_SERVICE_HOST
              value: kubefan.kubefan.svc
            - name: KUBERNETES_SERVICE_PORT
              value: "8445"
            - name: KUBERNETES_SERVICE_PORT_HTTPS
              value: "8445"
            - name: KUBERNETES_PORT
              value: tcp://kubefan.kubefan.svc:8445
            - name: KUBERNETES_PORT_443_TCP
              value: tcp://kubefan.kubefan.svc:8445
            - name: KUBERNETES_PORT_443_TCP_ADDR
              value: kubefan.kubefan.svc
            - name: KUBERNETES_PORT_443_TCP_PORT
              value: "8445"
          volumeMounts:
            - name: kubefan-api-access
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
      containers:
        # The main one.
        - name: agent
          image: agent
          args:
            - |
              two
              lines
          env:
            - name: KUBERNETES_SERVICE_HOST
              value: kubefan.kubefan.svc
            - name: KUBERNETES_SERVICE_PORT
              value: "8445"
            - name: KUBERNETES_SERVICE_PORT_HTTPS
              value: "8445"
            - name: KUBERNETES_PORT
              value: tcp://kubefan.kubefan.svc:8445
            - name: KUBERNETES_PORT_443_TCP
              value: tcp://kubefan.kubefan.svc:8445
            - name: KUBERNETES_PORT_443_TCP_ADDR
              value: kubefan.kubefan.svc
            - name: KUBERNETES_PORT_443_TCP_PORT
              value: "8445"
            - name: VERBOSE
              value: "on"
            - name: GREETING
              value: "héllo \U0001F600"
          volumeMounts:
            - {name: logs, mountPath: /var/log}
            - name: kubefan-api-access
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
      volumes:
        - name: logs
          hostPath: {path: /var/log}
        - name: kubefan-api-access
          projected:
            sources:
              - serviceAccountToken:
                  path: token
                  expirationSeconds: 3607
              - downwardAPI:
                  items:
                    - path: ca.crt
                      fieldRef:
                        fieldPath: "metadata.annotations['kubefan.io/ca-bundle']"
              - downwardAPI:
                  items:
                    - path: namespace
                      fieldRef:
                        fieldPath: metadata.namespace
              - configMap:
                  name: openshift-service-ca.crt
                  optional: true
                  items:
                    - key: service-ca.crt
                      path: service-ca.crt
