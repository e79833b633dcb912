package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

var (
	viewSeed   = flag.Uint64("view-seed", 1, "the seed of the pods and volumes on which views are compared with the Node authorizer")
	viewRounds = flag.Int("view-rounds", 3, "how often they are changed and compared")
)

const allVolumes = "/api/v1/persistentvolumes"

// A referable is a resource that the graph decides, and how many of it each namespace has.
type referable struct {
	root, resource, fields string
	count                  int
}

var referables = map[string]referable{
	"secret":  {"/api/v1", "secrets", `"apiVersion":"v1","kind":"Secret"`, 20},
	"config":  {"/api/v1", "configmaps", `"apiVersion":"v1","kind":"ConfigMap"`, 5},
	"account": {"/api/v1", "serviceaccounts", `"apiVersion":"v1","kind":"ServiceAccount","secrets":[{"name":"secret-0"}]`, 2},
	"claim": {"/api/v1", "persistentvolumeclaims", `"apiVersion":"v1","kind":"PersistentVolumeClaim",` +
		`"spec":{"accessModes":["ReadWriteOnce"],"resources":{"requests":{"storage":"1Gi"}}}`, 3},
	"device": {"/apis/resource.k8s.io/v1", "resourceclaims", `"apiVersion":"resource.k8s.io/v1","kind":"ResourceClaim","spec":{}`, 3},
}

// podReferences are the ways for a pod to refer to something, as patches of its spec.
// A variable that is a key of referables stands for a random name.
var podReferences = []string{
	`"serviceAccountName":"$account"`,
	`"imagePullSecrets":[{"name":"$secret"}]`,
	`"containers":[{"name":"$new","image":"a","envFrom":[{"secretRef":{"name":"$secret"}},{"configMapRef":{"name":"$config"}}]}]`,
	`"initContainers":[{"name":"$new","image":"a","env":[{"name":"A","valueFrom":{"secretKeyRef":{"name":"$secret","key":"a"}}},` +
		`{"name":"B","valueFrom":{"configMapKeyRef":{"name":"$config","key":"a"}}}]}]`,
	`"resourceClaims":[{"name":"$new","resourceClaimName":"$device"}]`,
	`"resourceClaims":[{"name":"generated","resourceClaimTemplateName":"$device"}]`,
	`"containers":[{"name":"main","resources":{"limits":{"example.com/gpu":"1"}}}]`,
	podVolume(`"secret":{"secretName":"$secret"}`),
	podVolume(`"configMap":{"name":"$config"}`),
	podVolume(`"projected":{"sources":[{"secret":{"name":"$secret"}},{"configMap":{"name":"$config"}}]}`),
	podVolume(`"persistentVolumeClaim":{"claimName":"$claim"}`),
	podVolume(`"persistentVolumeClaim":{"claimName":"$claim"}`),
	podVolume(`"persistentVolumeClaim":{"claimName":"$claim"}`),
	podVolume(`"azureFile":{"shareName":"a","secretName":"$secret"}`),
	podVolume(`"cephfs":{"monitors":["a"],"secretRef":{"name":"$secret"}}`),
	podVolume(`"cinder":{"volumeID":"a","secretRef":{"name":"$secret"}}`),
	podVolume(`"csi":{"driver":"example.com","nodePublishSecretRef":{"name":"$secret"}}`),
	podVolume(`"flexVolume":{"driver":"a","secretRef":{"name":"$secret"}}`),
	podVolume(`"iscsi":{"targetPortal":"a","iqn":"iqn.2001-04.com.example:a","secretRef":{"name":"$secret"}}`),
	podVolume(`"rbd":{"monitors":["a"],"image":"a","secretRef":{"name":"$secret"}}`),
	podVolume(`"scaleIO":{"gateway":"a","system":"a","volumeName":"a","secretRef":{"name":"$secret"}}`),
	podVolume(`"storageos":{"volumeName":"a","secretRef":{"name":"$secret"}}`),
	`"volumes":[{"name":"scratch","ephemeral":{"volumeClaimTemplate":{"spec":{"accessModes":["ReadWriteOnce"],"resources":{"requests":{"storage":"1Gi"}}}}}}]`,
}

func podVolume(source string) string { return `"volumes":[{"name":"$new",` + source + `}]` }

// volumeSources are the ways for a volume to refer to a secret. $ref names its
// namespace, and $loose may leave it out.
var volumeSources = []string{
	`"azureFile":{"shareName":"a","secretName":"$secret"}`,
	`"azureFile":{"shareName":"a","secretName":"$secret","secretNamespace":"$namespace"}`,
	`"cephfs":{"monitors":["a"],"secretRef":$loose}`,
	`"cinder":{"volumeID":"a","secretRef":$ref}`,
	`"csi":{"driver":"example.com","volumeHandle":"a","nodePublishSecretRef":$ref,"nodeStageSecretRef":$ref,"nodeExpandSecretRef":$ref}`,
	`"csi":{"driver":"example.com","volumeHandle":"a","controllerPublishSecretRef":$ref,"controllerExpandSecretRef":$ref}`,
	`"flexVolume":{"driver":"a","secretRef":$loose}`,
	`"iscsi":{"targetPortal":"a","iqn":"iqn.2001-04.com.example:a","secretRef":$loose}`,
	`"rbd":{"monitors":["a"],"image":"a","secretRef":$loose}`,
	`"scaleIO":{"gateway":"a","system":"a","volumeName":"a","secretRef":$loose}`,
	`"storageos":{"volumeName":"a","secretRef":$ref}`,
}

// A randomCluster is the pods, volumes and other objects of a few nodes and namespaces.
type randomCluster struct {
	*rand.Rand
	namespaces, nodes []string
	pods              [8]*corev1.Pod
	volumes           []*corev1.PersistentVolume
	// objects has the path of every object that a pod might lead to, by that of its resource's list.
	objects map[string][]string
}

func newRandomCluster(t *testing.T) *randomCluster {
	t.Logf("-view-seed=%d", *viewSeed)
	c := &randomCluster{
		Rand:       rand.New(rand.NewPCG(*viewSeed, 0)),
		namespaces: []string{newNamespace(t), newNamespace(t)},
		nodes:      []string{uniqueName("worker"), uniqueName("worker"), uniqueName("worker")},
		objects:    map[string][]string{},
	}
	for _, namespace := range c.namespaces {
		for variable, r := range referables {
			for i := range r.count {
				c.addObject(t, r, namespace, fmt.Sprint(variable, "-", i))
			}
		}
		for i := range c.pods {
			c.addObject(t, referables["claim"], namespace, fmt.Sprintf("pod-%d-scratch", i))
		}
	}
	for _, source := range volumeSources {
		volume := addVolume(t, uniqueName("volume"), c.fill(source), c.fill("$namespace"), c.fill("$claim"))
		c.volumes = append(c.volumes, volume)
		c.objects[allVolumes] = append(c.objects[allVolumes], allVolumes+"/"+volume.Name)
	}
	return c
}

func (c *randomCluster) addObject(t *testing.T, r referable, namespace, name string) {
	create(t, objectOf(t, namespace, name, r.fields))
	list := path.Join(r.root, r.resource)
	c.objects[list] = append(c.objects[list], path.Join(r.root, "namespaces", namespace, r.resource, name))
}

func (c *randomCluster) oneIn(n int) bool { return c.IntN(n) == 0 }

func (c *randomCluster) fill(template string) string {
	return os.Expand(template, func(variable string) string {
		switch {
		case variable == "new":
			return uniqueName("part")
		case variable == "namespace":
			return c.namespaces[c.IntN(len(c.namespaces))]
		case variable == "node":
			return c.nodes[c.IntN(len(c.nodes))]
		case variable == "loose" && c.oneIn(2):
			return c.fill(`{"name":"$secret"}`)
		case variable == "loose" || variable == "ref":
			return c.fill(`{"namespace":"$namespace","name":"$secret"}`)
		default: // one name in each resource is never created
			return fmt.Sprint(variable, "-", c.IntN(referables[variable].count+1))
		}
	})
}

// change replaces most pods, dealing every way to refer out among them, and alters the rest.
func (c *randomCluster) change(t *testing.T) {
	ways := c.Perm(len(podReferences))
	for i, old := range c.pods {
		if old != nil && c.oneIn(3) {
			c.alter(t, old)
			continue
		}
		if old != nil {
			remove(t, old)
		}
		p := pod(c.fill("$namespace"), fmt.Sprint("pod-", i), c.fill("$node"))
		for way := i; way < len(ways); way += len(c.pods) {
			c.patchSpec(t, &p.Spec, podReferences[ways[way]])
		}
		if c.oneIn(8) {
			p.Spec.NodeName = ""
		} else if c.oneIn(8) {
			p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "a"}
			p.Spec.ResourceClaims = nil // which validation would refuse
		}
		c.pods[i] = create(t, p)
		c.setStatus(t, p)
	}
	for _, volume := range c.volumes {
		c.rebind(t, volume)
	}
}

// rebind mostly picks a claim that a pod mounts, or few volumes would be seen.
func (c *randomCluster) rebind(t *testing.T, volume *corev1.PersistentVolume) {
	var claims []string
	for _, p := range c.pods {
		for _, v := range p.Spec.Volumes {
			if v.PersistentVolumeClaim != nil {
				claims = append(claims, fmt.Sprintf(`{"namespace":%q,"name":%q}`, p.Namespace, v.PersistentVolumeClaim.ClaimName))
			} else if v.Ephemeral != nil {
				claims = append(claims, fmt.Sprintf(`{"namespace":%q,"name":"%s-%s"}`, p.Namespace, p.Name, v.Name))
			}
		}
	}
	if len(claims) == 0 || c.oneIn(6) {
		claims = []string{"null", c.fill(`{"namespace":"$namespace","name":"$claim"}`)}
	}
	patch(t, volume, `{"spec":{"claimRef":%s}}`, claims[c.IntN(len(claims))])
}

func (c *randomCluster) patchSpec(t *testing.T, spec *corev1.PodSpec, template string) {
	before, err := json.Marshal(spec)
	must(t, err)
	after, err := strategicpatch.StrategicMergePatch(before, []byte("{"+c.fill(template)+"}"), spec)
	must(t, err)
	*spec = corev1.PodSpec{}
	must(t, json.Unmarshal(after, spec))
}

func (c *randomCluster) alter(t *testing.T, p *corev1.Pod) {
	switch _, mirror := p.Annotations[corev1.MirrorPodAnnotationKey]; {
	case p.Spec.NodeName == "":
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: p.Name}, Target: corev1.ObjectReference{Name: c.fill("$node")}}
		must(t, admin.SubResource("binding").Create(t.Context(), p, binding))
		touch(t, p)
	case !mirror:
		addDebugContainer(t, p, c.fill("$secret"))
	}
}

func (c *randomCluster) setStatus(t *testing.T, p *corev1.Pod) {
	if slices.ContainsFunc(p.Spec.ResourceClaims, func(claim corev1.PodResourceClaim) bool { return claim.Name == "generated" }) {
		p.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: "generated", ResourceClaimName: new(c.fill("$device"))}}
	}
	if slices.ContainsFunc(p.Spec.Containers, func(container corev1.Container) bool { return container.Resources.Limits != nil }) {
		p.Status.ExtendedResourceClaimStatus = &corev1.PodExtendedResourceClaimStatus{
			ResourceClaimName: c.fill("$device"),
			RequestMappings:   []corev1.ContainerExtendedResourceRequest{{ContainerName: "main", ResourceName: "example.com/gpu", RequestName: "a"}},
		}
	}
	if c.oneIn(4) {
		p.Status.Phase = corev1.PodSucceeded
	}
	must(t, admin.Status().Update(t.Context(), p))
}

// keyOfPath returns "namespace/name", or the name of a cluster-scoped object.
func keyOfPath(object string) string {
	if namespace := path.Dir(path.Dir(object)); path.Base(path.Dir(namespace)) == "namespaces" {
		return path.Join(path.Base(namespace), path.Base(object))
	}
	return path.Base(object)
}

func TestViewHoldsExactlyWhatTheNodeAuthorizerAllows(t *testing.T) {
	t.Parallel()
	c := newRandomCluster(t)
	everSeen := map[string][]string{}
	for round := range *viewRounds {
		c.change(t)
		for _, p := range c.pods {
			c.objects[allPods] = append(c.objects[allPods], corePath(p.Namespace, "pods/"+p.Name))
		}
		resources := slices.Sorted(maps.Keys(c.objects))
		var lists []request
		for _, node := range c.nodes {
			for _, resource := range resources {
				lists = append(lists, listOf("/views/node/"+node+resource).in(currentForms[round%2]))
			}
		}

		// The views are asked once, straight after the writes. Only the authorizer may lag.
		answers := connect(t, shared.configFor(cluster.Admin())).doAtOnce(t, lists...)
		for n, node := range c.nodes {
			kubelet := connect(t, site{node: node}.kubelet(t))
			for r, resource := range resources {
				got := answers[n*len(resources)+r].expectStatus(t, http.StatusOK).body.keys()
				everSeen[resource] = append(everSeen[resource], got...)
				eventually(t, func() error {
					if want := kubelet.mayGet(t, c.objects[resource]); !slices.Equal(got, want) {
						return fmt.Errorf("round %d, %s on %s: the view holds %q, and the node may get %q", round, resource, node, got, want)
					}
					return nil
				})
			}
		}
		delete(c.objects, allPods)
	}
	for resource, seen := range everSeen {
		if len(seen) == 0 {
			t.Errorf("no node ever saw any of %s; run more rounds", resource)
		}
	}
	for i, volume := range c.volumes {
		if !slices.Contains(everSeen[allVolumes], volume.Name) {
			t.Errorf("no node ever saw the volume with %s; run more rounds", volumeSources[i])
		}
	}
}

// mayGet returns the sorted keys of those objects that kube-apiserver gives the caller.
func (e *endpoint) mayGet(t *testing.T, objects []string) (keys []string) {
	t.Helper()
	for _, object := range objects {
		if a := e.do(t, getOf(object, anyVersion).in(metadataProtobuf)); a.status != http.StatusForbidden {
			keys = append(keys, keyOfPath(object))
		}
	}
	slices.Sort(keys)
	return keys
}
