# Objects on both sides of every label and field selector that the tests use.
apiVersion: v1
kind: ConfigMap
metadata: {name: a, labels: {tier: web, rank: "1"}}
data: {key: value}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: b
  labels: {tier: db, rank: "5"}
  annotations: {note: "<b> & \"quotes\" \\ \u2028 é 世界"}
  finalizers: [example.com/keep]
  ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: a, uid: a}]
data: {metadata: '{"name":"decoy","resourceVersion":"7"}', kind: Decoy}
binaryData: {bytes: AAH/azhzAA==}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: c}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: d, labels: {tier: "", example.com/owner: ann}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: a, namespace: fixtures-b, labels: {tier: web}}
---
apiVersion: v1
kind: Pod
metadata: {name: a, labels: {tier: web}}
spec:
  nodeName: node-a
  containers: [{name: main, image: example}]
status:
  phase: Running
  podIP: 192.0.2.1
  podIPs: [{ip: 192.0.2.1}, {ip: "2001:db8::1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: b}
spec:
  nodeName: node-b
  restartPolicy: Never
  schedulerName: other
  serviceAccountName: builder
  hostNetwork: true
  containers: [{name: main, image: example}]
status: {phase: Succeeded}
---
apiVersion: v1
kind: Pod
metadata: {name: c}
spec: {containers: [{name: main, image: example}]}
status: {nominatedNodeName: node-b}
---
apiVersion: v1
kind: Pod
metadata: {name: a, namespace: fixtures-b}
spec: {nodeName: node-a, containers: [{name: main, image: example}]}
---
apiVersion: v1
kind: Node
metadata: {name: node-a}
---
apiVersion: v1
kind: Node
metadata: {name: node-b}
spec: {unschedulable: true}
---
apiVersion: v1
kind: Secret
metadata: {name: a}
stringData: {key: value}
---
apiVersion: v1
kind: Secret
metadata: {name: b}
type: example.com/custom
---
apiVersion: v1
kind: Service
metadata: {name: a}
spec: {ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: b}
spec: {clusterIP: None}
---
apiVersion: v1
kind: Service
metadata: {name: c}
spec: {type: ExternalName, externalName: c.example.com}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: a}
spec:
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: main, image: example}]}
status: {replicas: 300}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: b}
spec:
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: main, image: example}]}
---
apiVersion: v1
kind: Event
metadata: {name: a}
involvedObject: {kind: Pod, namespace: fixtures, name: a, uid: a, apiVersion: v1, resourceVersion: "7", fieldPath: spec}
reason: Started
type: Normal
source: {component: kubelet}
---
apiVersion: v1
kind: Event
metadata: {name: b, namespace: fixtures-b}
involvedObject: {kind: Deployment, namespace: fixtures-b, name: b, uid: b, apiVersion: apps/v1, resourceVersion: "8"}
reason: Failed
type: Warning
reportingComponent: example.com/operator
---
apiVersion: batch/v1
kind: Job
metadata: {name: a}
spec:
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: example}]}}
status: {succeeded: 1}
---
apiVersion: batch/v1
kind: Job
metadata: {name: b}
spec:
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: example}]}}
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: a}
spec: {signerName: example.com/a, usages: [client auth], request: $REQUEST_PEM}
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: b}
spec: {signerName: example.com/b, usages: [client auth], request: $REQUEST_PEM}
---
apiVersion: certificates.k8s.io/v1
kind: ClusterTrustBundle
metadata: {name: "example.com:a:roots"}
spec: {signerName: example.com/a, trustBundle: $AUTHORITY_PEM}
---
apiVersion: certificates.k8s.io/v1
kind: ClusterTrustBundle
metadata: {name: b}
spec: {trustBundle: $AUTHORITY_PEM}
---
apiVersion: certificates.k8s.io/v1
kind: PodCertificateRequest
metadata: {name: a}
spec:
  signerName: example.com/a
  podName: a
  podUID: a
  serviceAccountName: default
  serviceAccountUID: a
  nodeName: node-a
  nodeUID: a
  stubPKCS10Request: $REQUEST_DER
---
apiVersion: certificates.k8s.io/v1
kind: PodCertificateRequest
metadata: {name: b}
spec:
  signerName: example.com/b
  podName: b
  podUID: b
  serviceAccountName: default
  serviceAccountUID: b
  nodeName: node-b
  nodeUID: b
  stubPKCS10Request: $REQUEST_DER
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a}
spec: {nodeName: node-a, driver: a.example.com, pool: {name: a, generation: 1, resourceSliceCount: 1}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b}
spec: {allNodes: true, driver: b.example.com, pool: {name: b, generation: 1, resourceSliceCount: 1}}
