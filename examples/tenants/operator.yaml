apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sites.examples.kubefan.io
spec:
  group: examples.kubefan.io
  scope: Namespaced
  names: {plural: sites, singular: site, kind: Site}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: A Site runs an image with the settings in a Secret.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image, secretName]
              properties:
                image: {type: string, minLength: 1}
                secretName: {type: string, maxLength: 253, pattern: '^[a-z0-9][-.a-z0-9]*$'}
---
# The operator's only right across the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sites-find-tenants
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sites-find-tenants
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sites-find-tenants}
subjects:
  - {kind: ServiceAccount, namespace: default, name: sites}
---
# Each tenant binds this in its own namespace, and grants its Secrets by name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sites
rules:
  - {apiGroups: [examples.kubefan.io], resources: [sites], verbs: [list, watch, update]}
  - {apiGroups: [examples.kubefan.io], resources: [sites/finalizers], verbs: [update]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, update, delete]}
