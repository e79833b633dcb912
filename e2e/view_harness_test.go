package e2e

import (
	"encoding/json"
	"net/http"
	"testing"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	allPods    = "/api/v1/pods"
	allSecrets = "/api/v1/secrets"
	acceptRows = "application/json;as=Table;g=meta.k8s.io;v=v1"
)

// A site is a namespace and the name of a node, both of which a test has to itself.
type site struct{ namespace, node string }

func newSite(t testing.TB) site { return site{newNamespace(t), uniqueName("worker")} }

// nextDoor returns a site with the same namespace and a new node.
func (s site) nextDoor() site { return site{s.namespace, uniqueName("worker")} }

// newBusySite returns two sites in one namespace. The first one's node has a pod "here" that
// uses a secret "here", and the other's has a pod and a secret "there".
func newBusySite(t testing.TB) (own, other site) {
	t.Helper()
	own = newSite(t)
	other = own.nextDoor()
	own.addSecret(t, "here")
	own.addSecret(t, "there")
	own.addPod(t, "here", "here")
	other.addPod(t, "there", "there")
	return own, other
}

func (s site) addSecret(t testing.TB, name string) *corev1.Secret {
	t.Helper()
	return create(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name}})
}

func (s site) addPod(t testing.TB, name string, secrets ...string) *corev1.Pod {
	t.Helper()
	p := pod(s.namespace, name, s.node)
	for _, secret := range secrets {
		p.Spec.ImagePullSecrets = append(p.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}
	return create(t, p)
}

// kubelet returns the credential of the node itself.
func (s site) kubelet(t testing.TB) *rest.Config {
	t.Helper()
	config, err := cluster.CertificateUser("system:node:"+s.node, "system:nodes")
	must(t, err)
	return config
}

// view connects to the node's view in the shared gateway, as the node.
func (s site) view(t testing.TB) *endpoint {
	t.Helper()
	return connect(t, shared.viewFor(s.kubelet(t), s.node))
}

// viewFor returns the caller's configuration, pointed at a node's view.
func (g *runningGateway) viewFor(caller *rest.Config, node string) *rest.Config {
	config := g.configFor(caller)
	config.Host += "/views/node/" + node
	return config
}

// A daemon is a service account with no grants, whose pods can be put on any node.
type daemon struct {
	account *corev1.ServiceAccount
	subject rbacv1.Subject
}

func newDaemon(t testing.TB, namespace string) daemon {
	t.Helper()
	account := create(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: uniqueName("daemon")}})
	return daemon{account, userNamed(serviceaccount.MakeUsername(namespace, account.Name))}
}

// runOn creates a pod, and returns it with the credential that its kubelet would give it.
func (d daemon) runOn(t testing.TB, node, name string) (*corev1.Pod, *rest.Config) {
	t.Helper()
	p := pod(d.account.Namespace, name, node)
	p.Spec.ServiceAccountName = d.account.Name
	create(t, p)
	return p, d.token(t, &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: p.Name, UID: p.UID})
}

func (d daemon) token(t testing.TB, bound *authenticationv1.BoundObjectReference) *rest.Config {
	t.Helper()
	asked := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: bound}}
	must(t, admin.SubResource("token").Create(t.Context(), d.account, asked))
	config := cluster.Anonymous()
	config.BearerToken = asked.Status.Token
	return config
}

// listed returns the body of a list that must come from a mirror.
func (e *endpoint) listed(t testing.TB, r request) document {
	t.Helper()
	a := e.do(t, r).expectStatus(t, http.StatusOK)
	must(t, a.checkSource(fromMirror))
	return a.body
}

// doAtOnce sends requests together, so that they share a proof.
func (e *endpoint) doAtOnce(t testing.TB, requests ...request) []answer {
	t.Helper()
	e.do(t, getOf("/livez")) // or each would dial a connection of its own
	answers := make([]answer, len(requests))
	var sending errgroup.Group
	for i, r := range requests {
		sending.Go(func() (err error) {
			answers[i], err = e.send(t.Context(), r)
			return err
		})
	}
	must(t, sending.Wait())
	return answers
}

// addVolume creates a PersistentVolume with a source in JSON, bound to a claim.
func addVolume(t testing.TB, name, source, claimNamespace, claim string) *corev1.PersistentVolume {
	t.Helper()
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	must(t, json.Unmarshal([]byte(`{"accessModes":["ReadWriteOnce"],"capacity":{"storage":"1Gi"},`+source+`}`), &volume.Spec))
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claimNamespace, Name: claim}
	return create(t, volume)
}

// removeProtected deletes a volume or claim, whose finalizer no controller here would take off.
func removeProtected(t testing.TB, object client.Object) {
	t.Helper()
	patch(t, object, `{"metadata":{"finalizers":null}}`)
	remove(t, object)
}

// objectOf returns an object from the fields of its JSON, less the metadata.
func objectOf(t testing.TB, namespace, name, fields string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	must(t, object.UnmarshalJSON([]byte("{"+fields+"}")))
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}

func addDebugContainer(t testing.TB, p *corev1.Pod, secret string) {
	t.Helper()
	p.Spec.EphemeralContainers = append(p.Spec.EphemeralContainers, corev1.EphemeralContainer{EphemeralContainerCommon: corev1.EphemeralContainerCommon{
		Name: uniqueName("debug"), Image: "example",
		EnvFrom: []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: secret}}}},
	}})
	must(t, admin.SubResource("ephemeralcontainers").Update(t.Context(), p))
}
