apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {examples.kubefan.io/tenant: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: shop, name: sites}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sites}
subjects:
  - {kind: ServiceAccount, namespace: default, name: sites}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {namespace: shop, name: sites-settings}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [settings], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: shop, name: sites-settings}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sites-settings}
subjects:
  - {kind: ServiceAccount, namespace: default, name: sites}
---
apiVersion: v1
kind: Secret
metadata: {namespace: shop, name: settings}
stringData: {GREETING: hello}
---
apiVersion: examples.kubefan.io/v1
kind: Site
metadata: {namespace: shop, name: web}
spec: {image: nginx, secretName: settings}
