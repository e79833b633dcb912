package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

// manyOperations on one resource are answered from its mirror.
const manyOperations = 16

// bulkGetWith is a bulk get whose operations are given as JSON.
func bulkGetWith(operations ...string) request {
	return writeOf(http.MethodPost, v1alpha1.Path,
		`{"apiVersion":"bulk.k8s.io/v1alpha1","kind":"BulkGetOperation","operations":[`+strings.Join(operations, ",")+`]}`)
}

const podOperation = `{"resource":{"version":"v1","resource":"pods"},"namespace":"fixtures","name":"a","options":{"resourceVersion":"0"}}`

func TestBulkGetGivesTheAnswersToThePlainRequests(t *testing.T) {
	t.Parallel()
	plain := []request{
		getOf(fixturePods + "/a"),
		getOf(fixturePods+"/a", anyVersion),
		getOf(fixturePods+"/a", "labelSelector=absent", "limit=1"),
		getOf(fixturePods + "/absent"),
		getOf(fixturePods+"/absent", anyVersion),
		listOf(fixturePods),
		listOf(fixturePods, "limit=2"),
		listOf(fixturePods, anyVersion, "labelSelector=tier=web", "fieldSelector=spec.nodeName=node-a"),
		listOf(fixturePods, "labelSelector=a in b"),
		listOf(fixturePods, "fieldSelector=spec.unknown=a"),
		listOf(fixturePods, ancientVersion, exactly),
		getOf(fixtureWidgets + "/b"),
		listOf(fixtureWidgets, anyVersion),
		listOf("/apis/fixtures.example.com/v1/widgets", "fieldSelector=metadata.name=a,spec.color=red", "labelSelector=tier=web"),
		getOf("/apis/fixtures.example.com/v1/planets/mars"),
		getOf("/apis/apps/v1/namespaces/fixtures/deployments/a"),
		getOf("/apis/rbac.authorization.k8s.io/v1/clusterroles/system:basic-user"),
		listOf(corePath(fixtures, "events")),
	}
	p := asAdmin(t)
	t.Run("few", func(t *testing.T) { p.sameInBulk(t, plain...) })
	t.Run("many", func(t *testing.T) {
		p.sameInBulk(t, slices.Concat(plain, slices.Repeat([]request{getOf(fixturePods + "/b"), getOf(fixtureWidgets + "/a")}, manyOperations))...)
	})
	t.Run("none", func(t *testing.T) { p.gateway.do(t, bulkGetWith()).results(t, 0) })
}

func TestUnknownResourceFailsOnlyItsOwnOperation(t *testing.T) {
	t.Parallel()
	e := connect(t, shared.configFor(cluster.Admin()))
	results := e.do(t, bulkGetOf(t, listOf("/api/v1/unicorns"), getOf("/apis/absent.example.com/v1/unicorns/a"), getOf(fixturePods+"/a"))).results(t, 3)

	results[0].expectRefusal(t, http.StatusNotFound, "unicorns")
	results[1].expectRefusal(t, http.StatusNotFound, "unicorns.absent.example.com")
	results[2].expectStatus(t, http.StatusOK)
}

func TestOneForbiddenOperationRefusesTheWholeBulkGet(t *testing.T) {
	t.Parallel()
	r := newTenant(t)
	grant(t, r.namespace, r.subject, allow("get", "configmaps", "a"))
	p := shared.pair(t, r.config)
	allowed := []request{listOf(r.path), getOf(r.path + "/a"), getOf(r.path+"/a", anyVersion)}
	p.sameInBulk(t, allowed...)

	for _, denied := range []request{getOf(r.path + "/b"), listOf("/api/v1/configmaps"), listOf(corePath(r.namespace, "events"))} {
		want := "operations[3]: " + p.direct.do(t, denied).expectStatus(t, http.StatusForbidden).body.get(atMessage)
		got := p.gateway.do(t, bulkGetOf(t, append(slices.Clone(allowed), denied, listOf(fixtureSecrets))...)).expectStatus(t, http.StatusForbidden)
		if message := got.body.get(atMessage); message != want {
			t.Errorf("got the message %q, want %q", message, want)
		}
	}
}

func TestNamespaceAdminCannotReadClusterScopedObjectsInBulk(t *testing.T) {
	t.Parallel()
	r := newTenant(t)
	grant(t, r.namespace, r.subject, allow("*", "*.*"))
	planets := "/apis/fixtures.example.com/v1/namespaces/" + r.namespace + "/planets"
	plain := []request{listOf(corePath(r.namespace, "nodes"), anyVersion), listOf(planets, anyVersion), getOf(planets+"/mars", anyVersion)}

	for _, result := range connect(t, shared.configFor(r.config)).do(t, bulkGetOf(t, plain...)).results(t, len(plain)) {
		result.expectStatus(t, http.StatusNotFound)
	}
}

func TestMalformedBulkGetIsRefusedByName(t *testing.T) {
	t.Parallel()
	e := connect(t, shared.configFor(cluster.Admin()))
	const pods = `"resource":{"version":"v1","resource":"pods"}`

	for operation, naming := range map[string]string{
		`{}`:                              "resource.version and resource.resource are required",
		`{` + pods + `,"name":"a/log"}`:   "a/log",
		`{` + pods + `,"namespace":".."}`: "..",
		`{` + pods + `,"options":{"watch":true}}`:                                          "options.watch",
		`{"resource":{"version":"v1","resource":"watch"},"name":"pods"}`:                   "watch",
		`{` + pods + `,"options":{"labelSelector":"` + strings.Repeat("x", 40<<10) + `"}}`: "limit on a selector",
	} {
		got := e.do(t, bulkGetWith(podOperation, operation))
		if got.expectRefusal(t, http.StatusBadRequest, naming); !strings.HasPrefix(got.body.get(atMessage), "operations[1]: ") {
			t.Errorf("got %s, want a message that starts with the operation's index", got)
		}
	}

	for naming, r := range map[string]request{
		`unknown field "operations[1].Name"`:                  bulkGetWith(podOperation, `{`+pods+`,"Name":"a"}`),
		`unknown field "operations[0].options.labelSelecter"`: bulkGetWith(`{` + pods + `,"options":{"labelSelecter":"a"}}`),
		`duplicate field "operations[0].name"`:                bulkGetWith(`{` + pods + `,"name":"a","name":"b"}`),
		"not a BulkGetOperation":                              writeOf(http.MethodPost, v1alpha1.Path, "{"),
		"the kind BulkGetOperation":                           writeOf(http.MethodPost, v1alpha1.Path, `{"operations":[]}`),
	} {
		e.do(t, r).expectRefusal(t, http.StatusBadRequest, naming)
	}
	e.do(t, bulkGetWith(podOperation).withHeader("Content-Type", "application/yaml")).expectRefusal(t, http.StatusUnsupportedMediaType, jsonType)
}

// It is not parallel, since it would starve the others.
func TestBulkGetTakesThousandsOfOperationsUpToItsLimits(t *testing.T) {
	const count, limit = 5_000, 10_000
	p := asAdmin(t)
	c := newConfigMaps(t, p)
	names := []string{"a", "b", "c", "d", "e", "f", "g"}
	p.settle(t, c.path, c.add(t, names...))
	var operations []string
	for i := range count {
		operations = append(operations, fmt.Sprintf(`{"resource":{"version":"v1","resource":"configmaps"},"namespace":%q,"name":%q}`, c.namespace, names[i%len(names)]))
	}

	for i, result := range p.gateway.do(t, bulkGetWith(operations...)).results(t, count) {
		if got, want := result.body.get(atName), names[i%len(names)]; got != want {
			t.Fatalf("result %d is %s, want the object %s", i, result, want)
		}
	}
	p.gateway.do(t, bulkGetWith(slices.Repeat([]string{"{}"}, limit)...)).expectRefusal(t, http.StatusBadRequest, "operations[0]")
	p.gateway.do(t, bulkGetWith(slices.Repeat([]string{"{}"}, limit+1)...)).expectRefusal(t, http.StatusRequestEntityTooLarge, "limit of 10000")
	p.gateway.do(t, bulkGetWith(strings.Repeat(" ", 16<<20))).expectRefusal(t, http.StatusRequestEntityTooLarge, "limit on a request body")
}

func TestLargeConsistentBulkGetSharesOneProofForEachResource(t *testing.T) {
	t.Parallel()
	namespace := newNamespace(t)
	g := startBulkGateway(t, gateway.Options{Options: host.Options{Upstream: adminOf(startRelay(t, relayHooks{rewrite: lagBehind(namespace)}).server)}})
	p := g.pair(t, cluster.Admin())
	const apiVersion = "fixtures.example.com/v1"
	collections := []collection{
		{path: corePath(namespace, "configmaps"), apiVersion: "v1", kind: "ConfigMap", namespace: namespace},
		{path: "/apis/" + apiVersion + "/namespaces/" + namespace + "/widgets", apiVersion: apiVersion, kind: "Widget", namespace: namespace},
	}
	gets := func(each int) (plain []request) {
		for range each {
			for _, c := range collections {
				plain = append(plain, getOf(c.path+"/a"))
			}
		}
		return plain
	}
	cost := func(of func()) (fills, lists, probes float64) {
		count := func(name string) float64 { return g.metric(t, "kubefan_"+name+"_total") }
		fills, lists, probes = count("fills"), count("barriers")+count("comparisons"), count("probes")
		of()
		return count("fills") - fills, count("barriers") + count("comparisons") - lists, count("probes") - probes
	}

	if fills, lists, _ := cost(func() { p.sameInBulk(t, gets(manyOperations-1)...) }); fills != 0 || lists != 0 {
		t.Errorf("a few gets cost %v fills and %v lists, want them forwarded", fills, lists)
	}
	if fills, _, _ := cost(func() { p.sameInBulk(t, gets(manyOperations)...) }); fills != 2 {
		t.Errorf("many gets on two resources cost %v fills, want 2", fills)
	}

	// The mirrors get these late, and the write after them not at all.
	for _, c := range collections {
		c.add(t, "a")
	}
	writeAnotherResource(t)
	// The gets that begin together may be in two rounds, each with a barrier and a comparison.
	if _, lists, probes := cost(func() { p.sameInBulk(t, gets(100)...) }); lists < 2 || lists > 8 || probes > 0 {
		t.Errorf("200 gets on two resources cost %v lists and %v probes, want a few lists for each", lists, probes)
	}
}

func TestBulkGetStreamsAndBreaksOffIfItCannotFinish(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	g := startBulkGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream, MaxListsPerCaller: 1}, Warm: []string{"pods/json"}})
	e := connect(t, g.configFor(cluster.Admin()))
	last := getOf(fixtureSecrets + "/a")
	held, release := context.WithTimeout(t.Context(), patience)
	defer release()
	between.set(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != last.path {
			return false
		}
		<-held.Done()
		w.Header().Set("Content-Type", jsonType)
		_, _ = fmt.Fprint(w, `{"kind":"Sec`)
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	})

	// The lists come to more than the server gathers for one write.
	response, err := e.begin(t.Context(), bulkGetOf(t, append(slices.Repeat([]request{listOf(fixturePods, anyVersion)}, 100), last)...))
	must(t, err)
	defer response.Body.Close()
	if _, err = io.CopyN(io.Discard, response.Body, 64<<10); err != nil || held.Err() != nil {
		t.Fatalf("the first results did not come before the last was ready (error: %v)", err)
	}
	e.do(t, listOf(fixturePods, anyVersion)).expectRefusal(t, http.StatusTooManyRequests, "--max-lists-per-caller")

	release()
	if _, err := io.Copy(io.Discard, response.Body); err == nil {
		t.Error("the answer ended as if it were whole")
	}
	awaitStatus(t, e, listOf(fixturePods, anyVersion), http.StatusOK)
}
