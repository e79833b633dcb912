package e2e

import (
	"bytes"
	"net/http"
	"path"
	"reflect"
	"slices"
	"testing"

	"github.com/tidwall/gjson"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/bulk"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

const allNamespaces = "/api/v1/namespaces"

func TestViewOfATenantHoldsItsDirectListsInEveryForm(t *testing.T) {
	t.Parallel()
	g, m := startLimitedGateway(t), newTeam(t)
	direct, mine := connect(t, m.config), connect(t, g.in("mine", m.config))
	for list := range objectFields {
		t.Run(path.Base(list), func(t *testing.T) {
			for _, namespace := range m.all() {
				create(t, objectIn(t, list, namespace, "x"))
				create(t, objectIn(t, list, namespace, "y"))
			}
			keys := []string{m.own[0] + "/x", m.own[0] + "/y", m.own[1] + "/x", m.own[1] + "/y"}
			mine.awaitKeys(t, listOf(list), keys...)
			direct.do(t, listOf(list)).expectStatus(t, http.StatusForbidden)

			for _, f := range allForms {
				var want [][]byte
				for _, namespace := range m.own {
					want = append(want, direct.do(t, listOf(inNamespace(list, namespace)).in(f)).body.items()...)
				}
				if got := mine.do(t, listOf(list).in(f)).expectStatus(t, http.StatusOK).body.items(); !slices.EqualFunc(got, want, sameItem) {
					t.Errorf("in %s the view holds\n%q\nwant\n%q", f.name, got, want)
				}
				s := mine.watch(t, streamingListOf(list, "labelSelector=name=y").in(f))
				s.expect(t, "ADDED y", "ADDED y", endOfState)
				s.close()
			}

			var paged []string
			for r := listOf(list, "limit=3"); ; {
				page := mine.do(t, r).expectStatus(t, http.StatusOK).body
				if paged = append(paged, page.keys()...); len(page.keys()) > 3 || page.query("metadata.remainingItemCount") != "" {
					t.Errorf("a page is %s", page)
				}
				if page.continueToken() == "" {
					break
				}
				r = listOf(list, "limit=3", "continue="+page.continueToken())
			}
			if !slices.Equal(paged, keys) {
				t.Errorf("the pages hold %q, want %q", paged, keys)
			}
			mine.awaitKeys(t, listOf(list, "fieldSelector=metadata.name=x"), keys[0], keys[2])
			mine.do(t, listOf(list, "fieldSelector=unknown=x")).expectStatus(t, http.StatusBadRequest)

			table := listOf(list).withHeader("Accept", acceptRows)
			got, want := mine.do(t, table).body, direct.do(t, listOf(inNamespace(list, m.own[0])).withHeader("Accept", acceptRows)).body
			if got.query("columnDefinitions") != want.query("columnDefinitions") || got.query("rows.#") != "4" || got.query("rows.1.object") != want.query("rows.1.object") {
				t.Errorf("the Table is %s, want one that begins as %s", got, want)
			}
		})
	}
	mine.awaitKeys(t, listOf(allNamespaces), m.own...)
	mine.do(t, listOf("/api/v1/events", "fieldSelector=involvedObject.name=it")).expectStatus(t, http.StatusOK).body.expectNames(t, "x", "y", "x", "y")
}

func TestWatchOfAViewFollowsGrantsAndLabels(t *testing.T) {
	t.Parallel()
	g := startLimitedGateway(t)
	for _, list := range []string{"/api/v1/configmaps", allSecrets, "/api/v1/events"} {
		t.Run(path.Base(list), func(t *testing.T) {
			t.Parallel()
			m := newTeam(t)
			grant(t, everywhere, m.subject, allow("list,watch", "namespaces"))
			first := create(t, objectIn(t, list, m.own[0], "first"))
			create(t, objectIn(t, list, m.other, "other"))
			e := connect(t, g.in(m.byLabel(), m.config))
			e.awaitKeys(t, listOf(list), m.own[0]+"/first")
			s := e.watch(t, watchOf(list, version(e.do(t, listOf(list)).body.listVersion())))
			inOne := e.watch(t, watchOf(inNamespace(list, m.own[0])))
			inOne.expect(t, "ADDED first")

			grant(t, m.other, m.subject, allow("list,watch", path.Base(list), "other"))
			s.expect(t, "ADDED other")
			setTeam(t, m.own[0], "")
			s.expect(t, "DELETED first")
			inOne.expect(t, "DELETED first")
			seen := touch(t, first)
			setTeam(t, m.own[0], m.label)
			s.expect(t, "ADDED first")
			inOne.expect(t, "ADDED first")

			remove(t, m.bindings[0])
			if got := s.expect(t, "DELETED first")[0].object.query("metadata.resourceVersion"); got != seen {
				t.Errorf("the deletion is of the version %s, want %s", got, seen)
			}
			inOne.expect(t, "ERROR 403")
			touch(t, first)
			added := m.addNamespace(t, "d")
			create(t, objectIn(t, list, added, "added"))
			grant(t, added, m.subject, tenantRules...)
			s.expect(t, "ADDED added")
		})
	}
}

func TestViewFollowsGroupsRolesAndNamespaces(t *testing.T) {
	t.Parallel()
	m, group := newTeam(t), uniqueName("group")
	member, _ := newCertificateUser(t, group)
	create(t, configMap(m.own[0], "shown"))
	role := create(t, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: group}, AggregationRule: &rbacv1.AggregationRule{
		ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{group: "true"}}},
	}})
	binding := create(t, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: m.own[0], Name: group},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}, Subjects: []rbacv1.Subject{groupNamed(group)},
	})
	e := connect(t, shared.in("mine", member))
	e.do(t, listOf("/api/v1/configmaps")).expectStatus(t, http.StatusOK).body.expectNames(t)
	configMaps, namespaces := e.watch(t, streamingListOf("/api/v1/configmaps")), e.watch(t, streamingListOf(allNamespaces).in(wholeProtobuf))
	rows := e.watch(t, watchOf(allNamespaces).withHeader("Accept", acceptRows))
	configMaps.expect(t, endOfState)
	namespaces.expect(t, endOfState)

	// As kube-controller-manager does when a role with that label appears.
	patch(t, role, `{"rules":[{"apiGroups":[""],"resources":["configmaps","namespaces"],"verbs":["get","list","watch"]}]}`)
	configMaps.expect(t, "ADDED shown")
	namespaces.expect(t, "ADDED "+m.own[0])
	if table := rows.expect(t, "ADDED")[0].object; table.query("rows.0.cells.[0,1]") != `["`+m.own[0]+`","Active"]` {
		t.Errorf("got the Table %s", table)
	}
	setTeam(t, m.other, "hidden")
	setTeam(t, m.own[0], "changed")
	namespaces.expect(t, "MODIFIED "+m.own[0])

	remove(t, binding)
	configMaps.expect(t, "DELETED shown")
	namespaces.expect(t, "DELETED "+m.own[0])
	rows.expect(t, "MODIFIED", "DELETED")
}

func TestWatchOfNamespacesFollowsAGrantToGetThemAll(t *testing.T) {
	t.Parallel()
	m := newTeam(t)
	grant(t, everywhere, m.subject, allow("list,watch", "namespaces"))
	binding := grant(t, everywhere, m.subject, allow("get", "namespaces"))
	e, ofTeam := connect(t, shared.in("mine", m.config)), "labelSelector="+teamKey+"="+m.label
	e.awaitKeys(t, listOf(allNamespaces, ofTeam), m.all()...)
	w := e.watch(t, streamingListOf(allNamespaces).with(ofTeam))
	w.state(t)

	remove(t, binding)
	w.expect(t, "DELETED "+m.other)
	grant(t, everywhere, m.subject, allow("get", "namespaces"))
	w.expect(t, "ADDED "+m.other)
}

func TestViewOfNamespacesRefusesWhatReachesBeyondIt(t *testing.T) {
	t.Parallel()
	m := newTeam(t)
	create(t, configMap(m.own[0], "in"))
	create(t, configMap(m.own[1], "out"))
	setTeam(t, m.own[1], "")
	in, out := corePath(m.own[0], "configmaps"), corePath(m.own[1], "configmaps")
	e, root := connect(t, shared.in(m.byLabel(), m.config)), connect(t, shared.configFor(m.config))

	e.do(t, listOf("/api/v1/configmaps")).expectRefusal(t, http.StatusForbidden, `cannot list resource "namespaces"`)
	connect(t, shared.in("mine", cluster.Anonymous())).do(t, listOf(allPods)).expectStatus(t, http.StatusUnauthorized)
	for _, view := range []string{"namespaces/a%20in%20(b", "namespaces/", "theirs"} {
		root.do(t, listOf("/views/"+view+allPods)).expectStatus(t, http.StatusBadRequest)
	}

	grant(t, everywhere, m.subject, allow("list,watch", "namespaces"))
	e.awaitKeys(t, listOf("/api/v1/configmaps"), m.own[0]+"/in")
	root.awaitKeys(t, listOf("/views/namespaces/!absent,example.com%2Fteam%20in%20("+m.label+")"+allNamespaces), m.own[0])
	e.do(t, listOf(out)).expectStatus(t, http.StatusOK).body.expectNames(t)
	for r, want := range map[*request]int{
		new(getOf(in + "/in")):                          http.StatusOK,
		new(getOf(out + "/out")):                        http.StatusNotFound,
		new(getOf(allNamespaces + "/" + m.own[1])):      http.StatusNotFound,
		new(listOf(corePath(m.other, "configmaps"))):    http.StatusForbidden,
		new(listOf("/api/v1/nodes")):                    http.StatusForbidden,
		new(listOf("/apis/example.com/v1/absent")):      http.StatusNotFound,
		new(writeOf(http.MethodDelete, out, "")):        http.StatusMethodNotAllowed,
		new(writeOf(http.MethodDelete, allSecrets, "")): http.StatusMethodNotAllowed,
		new(writeOf(http.MethodDelete, in+"/none", "")): http.StatusNotFound,
	} {
		if got := e.do(t, *r); got.status != want {
			t.Errorf("%s got %s, want %d", r, got, want)
		}
	}
	e.do(t, writeOf(http.MethodDelete, in, "")).expectStatus(t, http.StatusOK)
	root.do(t, getOf(out+"/out")).expectStatus(t, http.StatusOK)
}

func TestClusterWideRightCostsAViewOneReview(t *testing.T) {
	t.Parallel()
	between, m := startInterceptor(t), newTeam(t)
	grant(t, everywhere, m.subject, allow("list", "configmaps"))
	create(t, configMap(m.other, m.label))
	e := connect(t, startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}}).in("mine", m.config))
	before := between.reviews.Load()

	e.listed(t, listOf("/api/v1/configmaps", "fieldSelector=metadata.name="+m.label)).expectNames(t, m.label)

	if got := between.reviews.Load() - before; got != 1 {
		t.Errorf("the list cost %d reviews", got)
	}
	between.set(failReviews)
	e.do(t, listOf(allSecrets)).expectStatus(t, http.StatusServiceUnavailable)
}

func (r *replica) testViewWithAWebhook(t *testing.T, g *runningGateway) {
	m := newTeam(t)
	grant(t, everywhere, m.subject, allow("list,watch", "namespaces"))
	create(t, configMap(m.own[0], "by-rbac"))
	create(t, configMap(m.other, "by-webhook"))
	e, list := connect(t, g.in(m.byLabel(), m.config)), listOf("/api/v1/configmaps")
	e.awaitKeys(t, list, m.own[0]+"/by-rbac")
	s := e.watch(t, watchOf(list.path))
	s.expect(t, "ADDED by-rbac")

	r.verdicts.Store(verdictKey{m.subject.Name, m.other}, true)
	r.verdicts.Store(verdictKey{m.subject.Name, m.own[0]}, false)
	s.expectInAnyOrder(t, "ADDED by-webhook", "DELETED by-rbac")
	connect(t, g.in("mine", m.config)).awaitKeys(t, list, m.other+"/by-webhook")

	r.down.Store(m.subject.Name, true)
	connect(t, g.in("mine", m.config)).do(t, listOf(allSecrets)).expectStatus(t, http.StatusServiceUnavailable)
}

func TestBulkOperationTakesAView(t *testing.T) {
	t.Parallel()
	m := newTeam(t)
	for _, namespace := range m.all() {
		create(t, configMap(namespace, "x"))
	}
	connect(t, shared.in("mine", m.config)).awaitKeys(t, listOf("/api/v1/configmaps"), m.own[0]+"/x", m.own[1]+"/x")
	c, err := bulk.New(shared.configFor(m.config))
	must(t, err)
	defer c.Close()
	op := v1alpha1.GetOperation{Resource: metav1.GroupVersionResource{Version: "v1", Resource: "configmaps"}, View: "mine"}

	results, err := c.Get(t.Context(), op)
	must(t, err)
	document(results[0].Object.Raw).expectNames(t, "x", "x")

	w, err := c.Watch(t.Context(), op)
	must(t, err)
	for _, want := range []watch.EventType{watch.Added, watch.Added, watch.Deleted} {
		if want == watch.Deleted {
			remove(t, m.bindings[1])
		}
		if e := <-w.ResultChan(); e.Type != want {
			t.Fatalf("the watch gave %s %v, want %s", e.Type, e.Object, want)
		}
	}

	op.View = m.byLabel()
	if _, err := c.Get(t.Context(), op); !apierrors.IsForbidden(err) {
		t.Errorf("with no right to namespaces, a selector got %v", err)
	}
}

// sameItem ignores the order of keys, in which a mirror's metadata of a custom resource differs.
func sameItem(a, b []byte) bool {
	return bytes.Equal(a, b) || gjson.ValidBytes(a) && reflect.DeepEqual(gjson.ParseBytes(a).Value(), gjson.ParseBytes(b).Value())
}
