# docs/deploying.md explains these by task.

image:
  repository: kubefan
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

# The gateway is granted list and watch on these resources, and forwards reads of all others.
# A mirror takes memory only while it has readers, or is warm.
mirror:
  # As PLURAL or PLURAL.GROUP, with no version. A list of your own replaces this one; extraResources adds to it.
  resources:
  - namespaces
  - nodes
  - pods
  - services
  - endpointslices.discovery.k8s.io
  - daemonsets.apps
  - deployments.apps
  - replicasets.apps
  - statefulsets.apps
  - cronjobs.batch
  - jobs.batch
  extraResources: []
  # Lets the gateway read every Secret in the cluster, and hold them in memory.
  secrets: false
  # Filled before a replica is ready, and kept while idle. Add /json for clients that read JSON.
  warm: [pods]
  # A get of these may be answered from the mirror, and so be a moment old.
  cachedGets: []

# A webhook that points new pods at the gateway, if they or their namespace have the label kubefan.io/inject.
# It lets the gateway change pods, so read docs/security.md first.
injector:
  enabled: false
  # Never touched, like kube-system. Name those of whatever the gateway's pods need in order to start.
  excludedNamespaces: []

impersonation:
  # Lets the gateway forward for kubelets. It can then act as any node, and as nobody else.
  # The cluster must have the feature gate ConstrainedImpersonation on, as it is by default from 1.36.
  nodes: false
  # Lets the gateway forward for all callers that have a client certificate or come through the APIService.
  # It can then act as anybody, which makes it a cluster administrator.
  enabled: false
  # The keys of the extra fields that those callers carry. These are kube-apiserver's own.
  userExtras:
  - authentication.kubernetes.io/credential-id
  - authentication.kubernetes.io/node-name
  - authentication.kubernetes.io/node-uid
  - authentication.kubernetes.io/pod-name
  - authentication.kubernetes.io/pod-uid

# A FlowSchema and a priority level for the gateway's own requests to kube-apiserver.
flowControl:
  enabled: true
  shares: 40 # as many as workload-high has

tls:
  # chart: a CA that the gateway makes when it first starts, and keeps in a Secret.
  # cert-manager: Certificates from issuerRef, or else from a CA of the release's own.
  # secret: existingSecret.
  source: chart
  issuerRef: {} # {kind: ClusterIssuer, name: internal}
  existingSecret: "" # with tls.crt, tls.key and ca.crt
  # The CAs to publish for pods and kube-apiserver, in PEM: --set-file tls.ca=ca.crt. The gateway adds its own, if it keeps one.
  # Without it, cert-manager's or existingSecret's is known only to those who may read that Secret.
  ca: ""
  # Further DNS names and IP addresses for the gateway's certificate. With existingSecret, those that it has.
  extraHosts: []

replicas: 2
resources:
  requests: {cpu: 250m, memory: 1Gi}
  limits: {memory: 1Gi} # mirrors and requests may take half
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}
extraArgs: [] # flags of kubefan serve
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Of the gateway's pods and the node's.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# What the pods listen on. The Service has service.port for api, and nodeView as it is.
ports:
  api: 0 # 6443, or 8443 on the host's network
  nodeView: 8445

service:
  port: 443
  clusterIP: "" # a fixed one outlives a reinstall, and is added to the certificate
  annotations: {}

# For agents that start before the pod network.
hostNetwork:
  enabled: false
  # kube-apiserver as HOST:PORT, reachable with no Service. Required.
  upstream: ""
  # A name or IP address that leads to the replicas' nodes with no Service, such as a load balancer's.
  # It is added to the certificate, and kubefan inject gives it to host-network workloads.
  address: ""

# Serves the bulk API through kube-apiserver too.
apiService:
  enabled: false

monitoring:
  # RBAC subjects that may read /kubefan/metrics and /kubefan/status.
  readers: [] # [{kind: ServiceAccount, namespace: monitoring, name: prometheus}]
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# kubefan node on every node, behind a Service that leads each pod to its own node's.
node:
  enabled: false
  # Served beside Pods and the Node. The gateway mirrors each of them in two encodings.
  serve: [configmaps, persistentvolumeclaims, persistentvolumes, resourceclaims, serviceaccounts]
  # Serves the Secrets of each node's pods too. It needs mirror.secrets. Whoever can create a pod
  # in this namespace can then read every Secret that any pod uses.
  secrets: false
  # A get of these is answered at once if the node has the object, and so may be a moment old.
  cachedGets: []
  # Ends a revoked caller's watches in seconds rather than minutes. Every node then holds all of RBAC.
  followRBAC: false
  # Adds pods/log and stats, from the node's kubelet.
  kubelet:
    url: "" # https://$(NODE_IP):10250, or with $(NODE_NAME): whichever the kubelets' certificates have
    ca: "" # what signed those, in PEM: --set-file node.kubelet.ca=ca.crt. The default is the cluster's CA.
  existingSecret: "" # the node's own certificate, if tls.source is secret
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  priorityClassName: ""
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  extraArgs: [] # flags of kubefan node
