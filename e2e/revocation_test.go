package e2e

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

// A tenant may list and watch the config maps of a namespace that holds one, "a".
type tenant struct {
	config          *rest.Config
	subject         rbacv1.Subject
	namespace, path string
	binding         client.Object
}

var readConfigMaps = allow("list,watch", "configmaps")

func newTenant(t testing.TB) tenant {
	t.Helper()
	r := tenant{namespace: newNamespace(t)}
	r.path = corePath(r.namespace, "configmaps")
	r.config, r.subject = newServiceAccount(t, r.namespace)
	r.binding = grant(t, r.namespace, r.subject, readConfigMaps)
	create(t, configMap(r.namespace, "a"))
	return r
}

// watch returns a mirrored watch that has had its initial state.
func (r tenant) watch(t testing.TB, g *runningGateway, params ...string) *stream {
	t.Helper()
	s := connect(t, g.configFor(r.config)).watch(t, watchOf(r.path, params...))
	must(t, s.checkSource(fromMirror))
	s.expect(t, "ADDED a")
	return s
}

func (s *stream) expectRevoked(t testing.TB) {
	t.Helper()
	s.expect(t, "ERROR 403")
	s.expectEnd(t)
}

func TestEveryKindOfWatchEndsWhenItsBindingIsDeleted(t *testing.T) {
	t.Parallel()
	r := newTenant(t)
	overHTTP2, plain := connect(t, shared.configFor(r.config)), connect(t, overHTTP1(shared.configFor(r.config)))
	table := watchOf(r.path).withHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1")
	sharded := watchOf(r.path, "shardSelector=").in(wholeProtobuf)
	streams := map[*stream]source{
		overHTTP2.watch(t, watchOf(r.path)):                      fromMirror,
		overHTTP2.watch(t, watchOf(r.path).in(metadataProtobuf)): fromMirror,
		plain.watchOverWebSocket(t, watchOf(r.path)):             fromMirror,
		overHTTP2.watch(t, table):                                fromUpstream,
		overHTTP2.watch(t, sharded):                              fromUpstream,
		plain.watchOverWebSocket(t, table):                       fromUpstream,
	}
	for s, from := range streams {
		must(t, s.checkSource(from))
		_, err := s.nextChange()
		must(t, err)
	}

	remove(t, r.binding)

	for s := range streams {
		s.expectRevoked(t)
	}
	overHTTP2.do(t, watchOf(r.path)).expectStatus(t, http.StatusForbidden)
}

func TestWatchEndsHoweverRBACTakesAccessAway(t *testing.T) {
	t.Parallel()
	role := func(binding client.Object) client.Object {
		meta := metav1.ObjectMeta{Namespace: binding.GetNamespace(), Name: binding.GetName()}
		if meta.Namespace == everywhere {
			return &rbacv1.ClusterRole{ObjectMeta: meta}
		}
		return &rbacv1.Role{ObjectMeta: meta}
	}
	for name, revoke := range map[string]func(*testing.T, client.Object){
		"binding deleted": func(t *testing.T, b client.Object) { remove(t, b) },
		"subject replaced": func(t *testing.T, b client.Object) {
			patch(t, b, `{"subjects":[{"kind":"User","name":"nobody"}]}`)
		},
		"role deleted": func(t *testing.T, b client.Object) { remove(t, role(b)) },
		"verb removed": func(t *testing.T, b client.Object) {
			patch(t, role(b), `{"rules":[{"apiGroups":[""],"resources":["configmaps"],"verbs":["list"]}]}`)
		},
	} {
		for _, clusterWide := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, cluster-wide %t", name, clusterWide), func(t *testing.T) {
				t.Parallel()
				group := uniqueName("group")
				r := tenant{namespace: newNamespace(t)}
				r.config, _ = newCertificateUser(t, group)
				r.path = corePath(r.namespace, "configmaps")
				scope := r.namespace
				if clusterWide {
					scope = everywhere
				}
				binding := grant(t, scope, groupNamed(group), readConfigMaps)
				create(t, configMap(r.namespace, "a"))
				s := r.watch(t, shared)

				revoke(t, binding)

				s.expectRevoked(t)
			})
		}
	}
}

func TestWatchEndsWhenTheRightToImpersonateDoes(t *testing.T) {
	t.Parallel()
	r := newTenant(t)
	target := uniqueName("target")
	grant(t, r.namespace, userNamed(target), readConfigMaps)
	binding := grant(t, everywhere, r.subject, allow("impersonate", "users", target))
	r.config.Impersonate.UserName = target
	s := r.watch(t, shared)

	remove(t, binding)

	s.expectRevoked(t)
}

func TestRememberedLeaseDoesNotOutliveItsBinding(t *testing.T) {
	t.Parallel()
	r := newTenant(t)
	e := connect(t, shared.configFor(r.config))
	e.do(t, listOf(r.path, anyVersion)).expectStatus(t, http.StatusOK)

	remove(t, r.binding)

	awaitStatus(t, e, listOf(r.path, anyVersion), http.StatusForbidden)
}

func awaitStatus(t testing.TB, e *endpoint, r request, want int) {
	t.Helper()
	eventually(t, func() error {
		if a := e.do(t, r); a.status != want {
			return fmt.Errorf("%s: got %s, want status %d", r, a, want)
		}
		return nil
	})
}

func TestWatchOutlivesOneOfTwoGrants(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r := newTenant(t)
	grant(t, r.namespace, r.subject, readConfigMaps)
	s := r.watch(t, startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}}))
	before := between.reviews.Load()

	remove(t, r.binding)
	eventually(t, func() error {
		if got := between.reviews.Load() - before; got < 2 {
			return fmt.Errorf("%d reviews, want one at once and one shortly after", got)
		}
		return nil
	})

	create(t, configMap(r.namespace, "b"))
	s.expect(t, "ADDED b")
}

func TestWatchesByNameShareALeaseAndEachKeepsWhatItIsGrantedByName(t *testing.T) {
	t.Parallel()
	between, r := startInterceptor(t), newTenant(t)
	grant(t, r.namespace, r.subject, allow("watch", "configmaps", "n9"))
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}})
	p := g.pair(t, r.config)
	named := func(i int) request {
		return watchOf(r.path, anyVersion, fmt.Sprint("fieldSelector=metadata.name=n", i))
	}
	var watches []*stream
	for i := range 10 {
		watches = append(watches, p.gateway.watch(t, named(i)))
	}
	if got := between.reviews.Load(); got > 4 {
		t.Errorf("ten watches took %d reviews, want one for the first and one for the rest", got)
	}

	remove(t, r.binding)

	for i, s := range watches[:9] {
		s.expectRevoked(t)
		p.direct.do(t, named(i)).expectStatus(t, http.StatusForbidden)
	}
	create(t, configMap(r.namespace, "n9"))
	watches[9].expect(t, "ADDED n9")
}

func TestUnrelatedRBACChangeCausesNoReview(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r, witness := newTenant(t), newTenant(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}})
	s := r.watch(t, g)
	var reviewed atomic.Int64
	between.set(func(_ http.ResponseWriter, req *http.Request) bool {
		if isAccessReview(req) && mentions(req, r.subject.Name) {
			reviewed.Add(1)
		}
		return false
	})
	witnessed := witness.watch(t, g)

	remove(t, grant(t, r.namespace, userNamed(uniqueName("other")), readConfigMaps))
	remove(t, grant(t, witness.namespace, r.subject, readConfigMaps))
	remove(t, grant(t, r.namespace, r.subject, allow("watch", "secrets")))
	patch(t, r.binding, `{"subjects":[{"kind":"User","name":%q},{"kind":"User","name":"newcomer"}]}`, r.subject.Name)
	patch(t, &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: r.binding.GetName()}},
		`{"rules":[{"apiGroups":[""],"resources":["configmaps"],"verbs":["watch"]}]}`)
	// Once the gateway has acted on a later change, and had time for its second look, it has seen them all.
	remove(t, witness.binding)
	witnessed.expectRevoked(t)
	time.Sleep(1500 * time.Millisecond)

	create(t, configMap(r.namespace, "b"))
	s.expect(t, "ADDED b")
	if got := reviewed.Load(); got != 0 {
		t.Errorf("the watch was reviewed %d times, want none", got)
	}
}

func TestNothingIsDeliveredWhileALeaseIsInQuestion(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r := newTenant(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}})
	s := r.watch(t, g)
	bystander := connect(t, g.configFor(cluster.Admin())).watch(t, watchOf(r.path))
	asked, answer := make(chan struct{}), make(chan struct{})
	signalAsked := sync.OnceFunc(func() { close(asked) })
	between.set(func(w http.ResponseWriter, req *http.Request) bool {
		if !isAccessReview(req) {
			return false
		}
		signalAsked()
		<-answer
		return answerAccessReview(w, false)
	})

	remove(t, r.binding)
	<-asked
	create(t, configMap(r.namespace, "b"))
	bystander.expect(t, "ADDED a", "ADDED b")
	close(answer)

	s.expectRevoked(t)
}

func TestWatchEndsAlthoughTheAuthorizerLags(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r := newTenant(t)
	s := r.watch(t, startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}}))
	var caughtUp atomic.Bool
	between.set(func(w http.ResponseWriter, req *http.Request) bool {
		return isAccessReview(req) && !caughtUp.Swap(true) && answerAccessReview(w, true)
	})

	remove(t, r.binding)

	s.expectRevoked(t)
}

func TestNodesWatchEndsWhenItsLastPodStopsReferringToTheSecret(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	g := startGateway(t, gateway.Options{})
	s.addSecret(t, "lost")
	kept := s.addSecret(t, "kept")
	leaving := s.addPod(t, "leaving", "lost", "kept")
	s.addPod(t, "staying", "kept")
	byName := func(name string) *stream {
		path, named := corePath(s.namespace, "secrets"), "fieldSelector=metadata.name="+name
		awaitStatus(t, connect(t, s.kubelet(t)), listOf(path, named), http.StatusOK)
		watching := connect(t, g.configFor(s.kubelet(t))).watch(t, watchOf(path, named))
		watching.expect(t, "ADDED "+name)
		return watching
	}
	ofLost, ofKept := byName("lost"), byName("kept")
	g.awaitMetric(t, "kubefan_mirror_subscriptions", 4) // the two watches, and the graph's pods and volumes

	remove(t, leaving)

	ofLost.expectRevoked(t)
	touch(t, kept)
	ofKept.expect(t, "MODIFIED kept")
}

func TestNodesWatchEndsAlthoughItsPodWentBeforeTheGraphWasBuilt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	between := startInterceptor(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}})
	s.addSecret(t, "lost")
	leaving := s.addPod(t, "leaving", "lost")
	list := listOf(corePath(s.namespace, "secrets"), "fieldSelector=metadata.name=lost")
	direct := connect(t, s.kubelet(t))
	awaitStatus(t, direct, list, http.StatusOK)
	podGone := make(chan struct{})
	between.set(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/api/v1/pods" {
			select {
			case <-podGone:
			case <-r.Context().Done():
			}
		}
		return false
	})
	watching := connect(t, g.configFor(s.kubelet(t))).watch(t, list.with("watch=true"))
	watching.expect(t, "ADDED lost")

	remove(t, leaving)
	awaitStatus(t, direct, list, http.StatusForbidden)
	close(podGone)

	watching.expectRevoked(t)
}
