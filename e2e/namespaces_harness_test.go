package e2e

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

// A team is a caller with namespaces of its own, beside one that it cannot read. All have the team's label.
type team struct {
	config  *rest.Config
	subject rbacv1.Subject
	label   string
	// own are in order. other comes between them.
	own      []string
	other    string
	bindings []client.Object // one for each of own
}

// tenantRules are those of a team in each of its namespaces.
var tenantRules = []rbacv1.PolicyRule{
	allow("*", "configmaps"), allow("*", "secrets"), allow("*", "pods"), allow("get", "pods/log"), allow("*", "events"), allow("get", "namespaces"),
	allow("*", "widgets.fixtures.example.com"), allow("*", "daemonsets.apps"), allow("*", "leases.coordination.k8s.io"),
}

func newTeam(t testing.TB) *team {
	t.Helper()
	m := &team{label: uniqueName("team")}
	m.config, m.subject = newServiceAccount(t, "default")
	m.other = m.addNamespace(t, "b")
	for _, suffix := range []string{"a", "c"} {
		namespace := m.addNamespace(t, suffix)
		m.own, m.bindings = append(m.own, namespace), append(m.bindings, grant(t, namespace, m.subject, tenantRules...))
	}
	return m
}

const teamKey = "example.com/team"

func (m *team) addNamespace(t testing.TB, suffix string) string {
	t.Helper()
	return create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: m.label + "-" + suffix, Labels: map[string]string{teamKey: m.label}}}).Name
}

func (m *team) all() []string { return []string{m.own[0], m.other, m.own[1]} }

// byLabel names the view of the team's namespaces.
func (m *team) byLabel() string { return "namespaces/example.com:team=" + m.label }

func setTeam(t testing.TB, namespace, label string) {
	t.Helper()
	patch(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, `{"metadata":{"labels":{%q:%q}}}`, teamKey, label)
}

// in returns the caller's configuration, pointed at the view with a name.
func (g *runningGateway) in(view string, caller *rest.Config) *rest.Config {
	config := g.configFor(caller)
	config.Host += "/views/" + view
	return config
}

// objectFields are those of the least object of some resources, by the path of their lists.
var objectFields = map[string]string{
	"/api/v1/configmaps":                    `"apiVersion":"v1","kind":"ConfigMap"`,
	allSecrets:                              `"apiVersion":"v1","kind":"Secret"`,
	"/api/v1/events":                        `"apiVersion":"v1","kind":"Event","involvedObject":{"namespace":"$namespace","name":"it"}`,
	"/apis/fixtures.example.com/v1/widgets": `"apiVersion":"fixtures.example.com/v1","kind":"Widget"`,
	"/apis/apps/v1/daemonsets": `"apiVersion":"apps/v1","kind":"DaemonSet","spec":{"selector":{"matchLabels":{"a":"b"}},` +
		`"template":{"metadata":{"labels":{"a":"b"}},"spec":{"containers":[{"name":"a","image":"a"}]}}}`,
}

func objectIn(t testing.TB, list, namespace, name string) *unstructured.Unstructured {
	t.Helper()
	object := objectOf(t, namespace, name, strings.ReplaceAll(objectFields[list], "$namespace", namespace))
	object.SetLabels(map[string]string{"name": name})
	return object
}

func inNamespace(list, namespace string) string {
	return path.Join(path.Dir(list), "namespaces", namespace, path.Base(list))
}

// awaitKeys waits for the gateway to hear of the grants that give a list these keys.
func (e *endpoint) awaitKeys(t testing.TB, r request, want ...string) {
	t.Helper()
	eventually(t, func() error {
		if a := e.do(t, r); a.status != http.StatusOK || !slices.Equal(a.body.keys(), want) {
			return fmt.Errorf("%s got %s with %q, want %q", r, a, a.body.keys(), want)
		}
		return nil
	})
}

// expectInAnyOrder is expect for the events of different namespaces.
func (s *stream) expectInAnyOrder(t testing.TB, want ...string) (events []event) {
	t.Helper()
	var got []string
	for range want {
		e, err := s.nextChange()
		must(t, err)
		events, got = append(events, e), append(got, e.String())
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("the watch gave %q, want %q", got, want)
	}
	return events
}

// startLimitedGateway runs one that may mirror what the chart's default does of these tests' resources, and so no Secrets.
func startLimitedGateway(t testing.TB) *runningGateway {
	t.Helper()
	rules := []rbacv1.PolicyRule{allow("list,watch", "*.rbac.authorization.k8s.io")}
	for _, resource := range []string{"namespaces", "configmaps", "pods", "daemonsets.apps", "widgets.fixtures.example.com"} {
		rules = append(rules, allow("list,watch", resource))
	}
	return startGateway(t, gateway.Options{Options: host.Options{Upstream: gatewayIdentity(t, rules...)}})
}
