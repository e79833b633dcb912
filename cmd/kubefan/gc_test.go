package main

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/serve/gateway"
)

// The tests share a cluster, so each keeps its collector to resources in which no other has owners.

func (n namespace) meta(name string, owners ...metav1.OwnerReference) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: n.name, Name: name, OwnerReferences: owners}
}

func referenceTo(kind string, o metav1.Object) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: "v1", Kind: kind, Name: o.GetName(), UID: o.GetUID()}
}

func blocking(ref metav1.OwnerReference) metav1.OwnerReference {
	ref.BlockOwnerDeletion = new(true)
	return ref
}

func TestGraphAndDryRunExplainAndChangeNothing(t *testing.T) {
	t.Parallel()
	n, u := newNamespace(t, "graph"), newUser(t, cluster.Admin())
	ranges := admin.CoreV1().LimitRanges(n.name)
	create := func(name string, owners ...metav1.OwnerReference) metav1.OwnerReference {
		created, err := ranges.Create(t.Context(), &corev1.LimitRange{ObjectMeta: n.meta(name, owners...)}, metav1.CreateOptions{})
		must(t, err)
		return referenceTo("LimitRange", created)
	}
	gone := metav1.OwnerReference{APIVersion: "v1", Kind: "LimitRange", Name: "gone", UID: "gone"}
	unknown := metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Odd", Name: "\x1b[2J\"\\N&", UID: "odd"}
	create("alone")
	app, keeper := create("app"), create("keeper")
	create("leaf", blocking(create("middle", blocking(app))))
	create("shared", app, keeper)
	create("litter", create("stray", gone))
	create("puzzle", unknown)
	must(t, ranges.Delete(t.Context(), "app", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	before, err := ranges.List(t.Context(), metav1.ListOptions{})
	must(t, err)

	expect := func(args, want string) {
		t.Helper()
		u.run(args+" --resources limitranges").expect(0, normalize(strings.ReplaceAll(want, "NS", n.name)))
	}
	expect("gc graph", `limitrange/app -n NS (terminating: foregroundDeletion)
├── limitrange/middle (blocks)
│   └── limitrange/leaf (blocks)
└── limitrange/shared
limitrange/keeper -n NS
└── limitrange/shared (see above)
odd.example.com/\x1b[2J"\N& -n NS (not seen)
└── limitrange/puzzle
limitrange/gone -n NS (not seen)
└── limitrange/stray
    └── limitrange/litter
`)
	expect("gc --dry-run", `ACTION NAMESPACE OBJECT REASON
delete (foreground) NS limitrange/middle its owner limitrange/app is in foreground deletion
detach NS limitrange/shared its owner limitrange/app is in foreground deletion
delete (background) NS limitrange/stray its owner limitrange/gone is gone
delete (background) NS limitrange/leaf its owner limitrange/middle is in foreground deletion
delete (background) NS limitrange/litter its owner limitrange/stray is gone
release NS limitrange/middle no dependent blocks it
release NS limitrange/app no dependent blocks it
keep NS limitrange/puzzle its owner odd.example.com/\x1b[2J"\N& is of a kind that is not served in example.com/v1
`)
	dot := u.run("gc graph -o dot --resources limitranges -n " + n.name).stdout
	for _, want := range []string{"digraph ownership {\n", `[label="odd.example.com/\\x1b[2J\"\\N&amp;\n` + n.name + `\nnot seen", style=dashed];`, "n0 -> n4 [style=bold];"} {
		if !strings.Contains(dot, want) {
			t.Errorf("the DOT lacks %s:\n%s", want, dot)
		}
	}

	after, err := ranges.List(t.Context(), metav1.ListOptions{})
	must(t, err)
	if diff := cmp.Diff(before.Items, after.Items); diff != "" {
		t.Errorf("the objects have changed:\n%s", diff)
	}
}

func TestGCMistakesGetOneLine(t *testing.T) {
	t.Parallel()
	u := newUser(t, cluster.Admin())
	u.run("gc --token wrong").expect(1, "", "cannot read the API of")
	u.run("gc --ignore-resources v1/secrets").expect(1, "", `"v1/secrets" is not the name of a resource`)
	u.run("gc --dry-run --resources secrts").expect(0, "", `no resource type "secrts"`, "nothing to collect")
	u.run("gc graph -o svg").expect(1, "", "must be tree or dot")
}

func TestOwnerOutsideANodesViewIsNotGone(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, "view")
	owner, err := admin.CoreV1().ServiceAccounts(n.name).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: n.meta("owner")}, metav1.CreateOptions{})
	must(t, err)
	_, err = admin.CoordinationV1().Leases(n.name).Create(t.Context(),
		&coordinationv1.Lease{ObjectMeta: n.meta("dependent", referenceTo("ServiceAccount", owner))}, metav1.CreateOptions{})
	must(t, err)

	view := startGateway(t, gateway.Options{}).config
	view.Host += "/views/node/none"
	printed := newUser(t, view).run("gc --dry-run --resources serviceaccounts,leases")
	if !regexp.MustCompile(`keep .*/dependent .*a node's view cannot show`).MatchString(printed.stdout) {
		t.Errorf("printed\n%s\nand said\n%s\nwant the dependent kept", printed.stdout, printed.stderr)
	}
}

// The successor reads through a gateway that answers gets from memory.
func TestKilledCollectorLosesNothingAndItsSuccessorReportsTheRest(t *testing.T) {
	t.Parallel()
	const dependents = 12
	n := newNamespace(t, "killed")
	quotas := admin.CoreV1().ResourceQuotas(n.name)
	create := func(name string, owners ...metav1.OwnerReference) metav1.OwnerReference {
		created, err := quotas.Create(t.Context(), &corev1.ResourceQuota{ObjectMeta: n.meta(name, owners...)}, metav1.CreateOptions{})
		must(t, err)
		return referenceTo("ResourceQuota", created)
	}
	left := func() int {
		list, err := quotas.List(t.Context(), metav1.ListOptions{})
		must(t, err)
		return len(list.Items)
	}
	owner := create("owner")
	for i := range dependents {
		create(fmt.Sprint("dependent-", i), blocking(owner))
	}
	create("bystander", create("other"))
	must(t, quotas.Delete(t.Context(), owner.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))

	// Its rate limit runs out after a few deletions.
	slow := newUser(t, cluster.Admin()).start("gc --resources resourcequotas --kube-api-qps 0.01 --kube-api-burst 8 --workers 1")
	eventually(t, func() bool { return left() <= dependents+2 })
	must(t, slow.cmd.Process.Kill())
	slow.wait()

	g := startGateway(t, gateway.Options{CachedGets: []string{"resourcequotas"}})
	successor := newUser(t, g.config).start("gc --resources resourcequotas --metrics-bind-address 127.0.0.1:0 --leader-elect --leader-elect-resource-namespace " + n.name)
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(successor.nextLine(successor.stderr))
	eventually(t, func() bool {
		response, err := http.Get("http://" + address + "/metrics")
		must(t, err)
		defer response.Body.Close()
		metrics, err := io.ReadAll(response.Body)
		must(t, err)
		return strings.Contains(string(metrics), "kubefan_gc_leader 1\n") && strings.Contains(string(metrics), `kubefan_gc_actions_total{action="release"} 1`)
	})
	if got := left(); got != 2 {
		t.Errorf("%d objects are left, want the bystander and its owner", got)
	}

	if ended := successor.interrupt(); ended.code != 0 {
		t.Errorf("exited with %d: %s", ended.code, ended.stderr)
	}
	lease, err := admin.CoordinationV1().Leases(n.name).Get(t.Context(), "kubefan-gc", metav1.GetOptions{})
	must(t, err)
	if holder := *lease.Spec.HolderIdentity; holder != "" {
		t.Errorf("the lease is still held by %s", holder)
	}
}
