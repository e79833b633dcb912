package bulk_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/bulk"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/testkit"
)

// onEveryServer runs a test on the gateway, and on kube-apiserver as a caller to
// whom it answers the bulk routes with 403.
func onEveryServer(t *testing.T, test func(*testing.T, namespace, *bulk.Client)) {
	t.Parallel()
	for name, point := range map[string]func(*rest.Config) *rest.Config{
		"gateway":        shared.ConfigFor,
		"kube-apiserver": rest.CopyConfig,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNamespace(t)
			caller, _ := n.reader()
			test(t, n, newClient(t, point(caller)))
		})
	}
}

func expectResults(t *testing.T, client *bulk.Client, operations []v1alpha1.GetOperation, want ...string) {
	t.Helper()
	results, err := client.Get(t.Context(), operations...)
	must(t, err)
	var got []string
	for _, result := range results {
		if result.Status != nil {
			got = append(got, fmt.Sprint(result.Status.Code))
		} else {
			got = append(got, gjson.GetBytes(result.Object.Raw, "[kind,metadata.name,items.#.metadata.name]").Raw)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the results are %q, want %q", got, want)
	}
}

func TestGetAnswersEachOperationInOrder(t *testing.T) {
	onEveryServer(t, func(t *testing.T, n namespace, client *bulk.Client) {
		n.add("a")
		n.add("b")
		selected, invalid := n.operation(""), n.operation("")
		selected.Options.FieldSelector, invalid.Options.LabelSelector = "metadata.name!=a", "=="

		expectResults(t, client, nil)
		expectResults(t, client, []v1alpha1.GetOperation{n.operation("b"), n.operation("absent"), n.operation(""), selected, invalid},
			`["ConfigMap","b"]`, "404", `["ConfigMapList",["a","b"]]`, `["ConfigMapList",["b"]]`, "400")
	})
}

func TestOneBadOperationRefusesTheWholeGet(t *testing.T) {
	onEveryServer(t, func(t *testing.T, n namespace, client *bulk.Client) {
		for _, tc := range []struct {
			bad v1alpha1.GetOperation
			is  func(error) bool
		}{
			{v1alpha1.GetOperation{Resource: configMaps, Namespace: "kube-system", Name: "a"}, apierrors.IsForbidden},
			{n.operation("../secrets"), apierrors.IsBadRequest},
			{v1alpha1.GetOperation{Name: "a"}, apierrors.IsBadRequest},
		} {
			results, err := client.Get(t.Context(), n.operation("a"), tc.bad, tc.bad)
			if results != nil || !tc.is(err) || !strings.HasPrefix(err.Error(), "operations[1]: ") {
				t.Errorf("with %+v Get returned %d results and %v, want a refusal of operations[1]", tc.bad, len(results), err)
			}
			if _, err := client.Watch(t.Context(), tc.bad); !tc.is(err) {
				t.Errorf("with %+v Watch returned %v, want the same refusal", tc.bad, err)
			}
		}
	})
}

func TestWatchFollowsACollectionOrOneObject(t *testing.T) {
	onEveryServer(t, func(t *testing.T, n namespace, client *bulk.Client) {
		a, b := n.add("a"), n.add("b")
		all, one := startWatch(t, client, n.operation("")), startWatch(t, client, n.operation("b"))
		expect(t, all, a, b)
		expect(t, one, b)

		a, b = n.set("a", "1"), n.set("b", "1")
		expect(t, all, a, b)
		expect(t, one, b)
	})
}

func TestWatchEndsAtItsTimeout(t *testing.T) {
	onEveryServer(t, func(t *testing.T, n namespace, client *bulk.Client) {
		op := n.operation("")
		op.Options.TimeoutSeconds = new(int64(1))
		expect(t, startWatch(t, client, op), closed)
	})
}

func startWatch(t *testing.T, client *bulk.Client, op v1alpha1.GetOperation) watch.Interface {
	t.Helper()
	w, err := client.Watch(t.Context(), op)
	must(t, err)
	return w
}

func TestClientWorksWhereTheBulkRoutesAreNotFound(t *testing.T) {
	t.Parallel()
	n, client := newNamespace(t), newClient(t, cluster.Admin())
	a := n.add("a")
	unknown := v1alpha1.GetOperation{Resource: metav1.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "unicorns"}}

	expectResults(t, client, []v1alpha1.GetOperation{n.operation("a"), unknown}, `["ConfigMap","a"]`, "404")
	expect(t, startWatch(t, client, n.operation("")), a)
}

// followed opens a watch, and reads it until it has something to resume from.
func followed(t *testing.T, client *bulk.Client, n namespace, name string) watch.Interface {
	t.Helper()
	added := n.add(name)
	w := startWatch(t, client, n.operation(name))
	expect(t, w, added)
	expect(t, w, n.set(name, "0"))
	return w
}

func TestWatchesShareASocketAndMissNothingAcrossDisconnects(t *testing.T) {
	t.Parallel()
	f, n := startFront(t), newNamespace(t)
	client := newClient(t, f.config())
	watches := map[string]watch.Interface{}
	for _, name := range []string{"a", "b", "c"} {
		watches[name] = followed(t, client, n, name)
	}

	for round := range 2 {
		missed := map[string][]string{}
		f.disconnected(t, func() {
			for name := range watches {
				missed[name] = []string{n.set(name, fmt.Sprint(round, "x")), n.set(name, fmt.Sprint(round, "y"))}
			}
		})
		for name, w := range watches {
			expect(t, w, missed[name]...)
		}
	}
	f.expectOnlySockets(t, 3)
}

func TestWatchOutlivesItsGateway(t *testing.T) {
	t.Parallel()
	n, options := newNamespace(t), gateway.Options{Options: host.Options{Upstream: cluster.Admin(), CertDir: t.TempDir()}}
	first := testkit.StartGateway(t, options)
	w := followed(t, newClient(t, first.ConfigFor(cluster.Admin())), n, "a")
	must(t, first.Stop())

	missed := n.set("a", "1")
	options.SecurePort = first.Port()
	testkit.StartGateway(t, options)
	expect(t, w, missed)
	expect(t, w, n.set("a", "2"))
}

func TestRevocationEndsTheWatchWith403(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	caller, revoke := n.reader()
	w := followed(t, newClient(t, shared.ConfigFor(caller)), n, "a")
	revoke()
	expect(t, w, "ERROR 403", closed)
}
