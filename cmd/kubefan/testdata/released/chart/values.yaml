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

# Lets the gateway forward for callers that have a client certificate or come through the APIService.
# It can then act as anybody, which makes it a cluster administrator.
impersonation:
  enabled: false
  # The keys of the extra fields that those callers carry. These are kube-apiserver's own.
  userExtras:
  - authentication.kubernetes.io/credential-id
  - authentication.kubernetes.io/node-name
  - authentication.kubernetes.io/node-uid
  - authentication.kubernetes.io/pod-name
  - authentication.kubernetes.io/pod-uid

tls:
  # chart: a CA that the chart makes once and keeps. It needs helm install or upgrade, not helm template.
  # cert-manager: Certificates from issuerRef, or else from a CA of the release's own.
  # secret: existingSecret.
  source: chart
  issuerRef: {} # {kind: ClusterIssuer, name: internal}
  existingSecret: "" # with tls.crt, tls.key and ca.crt
  # The CAs to publish for kubefan inject and the APIService, in PEM: --set-file tls.ca=ca.crt.
  # Without it, cert-manager's or existingSecret's is known only to those who may read that Secret.
  ca: ""
  # Further DNS names and IP addresses for the gateway's certificate.
  extraHosts: []

replicas: 2
resources:
  requests: {cpu: 250m, memory: 1Gi}
  limits: {memory: 1Gi} # mirrors may take half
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

# What the pods listen on. The Service has 443 for api, and nodeView as it is.
ports:
  api: 8443
  nodeView: 8445

service:
  clusterIP: "" # a fixed one is added to the certificate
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
  # RBAC subjects that may read /metrics and /kubefan/status.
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
  # Ends a revoked caller's watches in seconds rather than minutes. Every node then holds all of RBAC.
  followRBAC: false
  existingSecret: "" # the node's own certificate, if tls.source is secret
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  priorityClassName: ""
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  extraArgs: [] # flags of kubefan node
