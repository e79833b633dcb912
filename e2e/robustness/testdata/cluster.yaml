apiVersion: v1
kind: List
items:
  # Keys are ordered bytewise, so those in a-b come before those in a.
  - {apiVersion: v1, kind: Namespace, metadata: {name: a}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: a-b}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: still}}

  # Widgets are selected as pods are, but can move from node to node.
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: widgets.example.com}
    spec:
      group: example.com
      names: {kind: Widget, plural: widgets}
      scope: Namespaced
      versions: &versions
        - name: v1
          served: true
          storage: true
          selectableFields: [{jsonPath: .spec.nodeName}]
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec: {type: object, properties: {nodeName: {type: string}}}

  # Gadgets are the same, but only the clients may read them.
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: gadgets.example.com}
    spec:
      group: example.com
      names: {kind: Gadget, plural: gadgets}
      scope: Namespaced
      versions: *versions

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: client}
    rules:
      - {apiGroups: ["", example.com], resources: [pods, widgets, gadgets], verbs: [list, watch]}

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: read}
    rules:
      - {apiGroups: [""], resources: [pods, serviceaccounts], verbs: [list, watch]}
      - {apiGroups: [example.com], resources: [widgets], verbs: [list, watch]}

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: serve}
    rules:
      - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
      - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
      - {apiGroups: [rbac.authorization.k8s.io], resources: ["*"], verbs: [list, watch]}
      - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
      - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list, watch]}
      - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [list, watch]}
      - {apiGroups: [""], resources: [users, groups], verbs: [impersonate]}
      - {apiGroups: [authentication.k8s.io], resources: [uids, userextras/authentication.kubernetes.io/credential-id], verbs: [impersonate]}

  # The clients' rights, which never change. The gateway's come and go.
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: clients}
    roleRef: {kind: ClusterRole, name: client}
    subjects:
      - {kind: ServiceAccount, namespace: default, name: client}
      - {kind: User, name: client}
