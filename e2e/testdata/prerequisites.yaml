# What the other files need.
apiVersion: v1
kind: Namespace
metadata: {name: fixtures}
---
# Keys sort as bytes, so fixtures-b/x comes before fixtures/x.
apiVersion: v1
kind: Namespace
metadata: {name: fixtures-b}
---
apiVersion: v1
kind: Namespace
metadata: {name: terminating}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.fixtures.example.com}
spec:
  group: fixtures.example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      selectableFields:
        - jsonPath: .spec.color
        - jsonPath: .spec.size
        - jsonPath: .spec.shiny
        - jsonPath: .spec.maker.name
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                color: {type: string, nullable: true}
                shape: {type: string}
                size: {type: integer}
                shiny: {type: boolean}
                maker: {type: object, properties: {name: {type: string}}}
    - name: v1beta1
      served: true
      storage: false
      deprecated: true
      deprecationWarning: 'v1beta1 widgets are "old"; use v1'
      selectableFields:
        - jsonPath: .spec.shape
      schema: *schema
    - name: v1alpha1
      served: false
      storage: false
      # kube-apiserver refuses selectableFields that differ by version unless some schema does too.
      schema: {openAPIV3Schema: {type: object}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: planets.fixtures.example.com}
spec:
  group: fixtures.example.com
  scope: Cluster
  names: {plural: planets, kind: Planet, listKind: SolarList}
  versions:
    - name: v1
      served: true
      storage: true
      schema: &open
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
    - name: v1beta1
      served: true
      storage: false
      deprecated: true
      schema: *open
