package e2e

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A randomTenancy is a team whose grants, labels, namespaces and objects change at random.
type randomTenancy struct {
	*rand.Rand
	*team
	group      string
	namespaces []string
	bindings   []client.Object
	objects    sets.Set[[3]string] // list, namespace and name
}

var (
	oracleLists = []string{"/api/v1/configmaps", allSecrets}
	// oracleNames are those of no other test's objects, since a grant by name may be cluster-wide.
	oracleNames = []string{"oracle-x", "oracle-y", "oracle-z"}
)

func oneOf[T any](r *rand.Rand, choices []T) T { return choices[r.IntN(len(choices))] }

func (c *randomTenancy) change(t *testing.T) {
	namespace, list, name := oneOf(c.Rand, c.namespaces), oneOf(c.Rand, oracleLists), oneOf(c.Rand, oracleNames)
	switch key := [3]string{list, namespace, name}; c.IntN(10) {
	case 0:
		c.namespaces = append(c.namespaces, c.addNamespace(t, uniqueName("new")))
	case 1:
		setTeam(t, namespace, oneOf(c.Rand, []string{c.label, ""}))
	case 2, 3:
		rule := allow("list,watch", path.Base(list), oneOf(c.Rand, [][]string{nil, {name}})...)
		if c.IntN(4) == 0 {
			namespace = everywhere
		}
		c.bindings = append(c.bindings, grant(t, namespace, oneOf(c.Rand, []rbacv1.Subject{c.subject, groupNamed(c.group)}), rule, allow("get", "namespaces")))
	case 4, 5:
		if len(c.bindings) > 0 {
			i := c.IntN(len(c.bindings))
			remove(t, c.bindings[i])
			c.bindings = slices.Delete(c.bindings, i, i+1)
		}
	default:
		switch object := objectIn(t, list, namespace, name); {
		case !c.objects.Has(key):
			create(t, object)
			c.objects.Insert(key)
		case c.IntN(3) == 0:
			remove(t, object)
			c.objects.Delete(key)
		default:
			touch(t, object)
		}
	}
}

// readable returns the resourceVersions, by key, of all that kube-apiserver lets the caller list or get.
func (c *randomTenancy) readable(t *testing.T, direct *endpoint, list string, onlyLabelled bool) map[string]string {
	found := map[string]string{}
	add := func(metadata gjson.Result) {
		found[path.Join(metadata.Get("namespace").Str, metadata.Get("name").Str)] = metadata.Get("resourceVersion").Str
	}
	labelled := direct.do(t, listOf(allNamespaces, "labelSelector="+teamKey+"="+c.label)).body.names()
	for _, namespace := range c.namespaces {
		if onlyLabelled && !slices.Contains(labelled, namespace) {
			continue
		}
		if list == allNamespaces {
			if a := direct.do(t, getOf(path.Join(list, namespace))); a.status == http.StatusOK {
				add(gjson.GetBytes(a.body, "metadata"))
			}
			continue
		}
		for _, name := range oracleNames {
			for _, metadata := range gjson.GetBytes(direct.do(t, listOf(inNamespace(list, namespace), "fieldSelector=metadata.name="+name)).body, "items.#.metadata").Array() {
				add(metadata)
			}
		}
	}
	return found
}

// A viewInformer is a stock informer of one list in one view.
type viewInformer struct {
	toolscache.SharedInformer
	list         string
	onlyLabelled bool
}

func startViewInformer(t *testing.T, config *rest.Config, list, labelSelector string, semantics any) toolscache.SharedInformer {
	t.Helper()
	clientset, err := kubernetes.NewForConfig(config)
	must(t, err)
	source := toolscache.NewFilteredListWatchFromClient(clientset.CoreV1().RESTClient(), path.Base(list), metav1.NamespaceAll, func(options *metav1.ListOptions) {
		if options.LabelSelector = labelSelector; options.Limit > 0 {
			options.Limit = 2
		}
	})
	informer := toolscache.NewSharedInformer(toolscache.ToListWatcherWithWatchListSemantics(source, semantics), nil, 0)
	must(t, informer.SetWatchErrorHandler(func(*toolscache.Reflector, error) {}))
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(t.Context()) })
	t.Cleanup(running.Wait)
	return informer
}

func (i viewInformer) versions() map[string]string {
	held := map[string]string{}
	for _, item := range i.GetStore().List() {
		object := item.(metav1.Object)
		held[toolscache.MetaObjectToName(object).String()] = object.GetResourceVersion()
	}
	return held
}

func TestInformersOnBothViewsEqualTheCallersDirectLists(t *testing.T) {
	t.Parallel()
	t.Logf("-view-seed=%d", *viewSeed)
	c := &randomTenancy{Rand: rand.New(rand.NewPCG(*viewSeed, 1)), team: newTeam(t), objects: sets.New[[3]string]()}
	home := newNamespace(t)
	c.config, c.subject = newServiceAccount(t, home)
	c.group, c.namespaces = serviceaccount.MakeNamespaceGroupName(home), c.all()
	grant(t, everywhere, c.subject, allow("list,watch", "namespaces"))

	// One replica mirrors Secrets, and the other reads them as the caller.
	replicas := []*runningGateway{startLimitedGateway(t), shared}
	var mu sync.Mutex
	var connections []net.Conn
	current, ours := 0, "name in ("+strings.Join(oracleNames, ",")+")"
	var informers []viewInformer
	for i, view := range []string{"mine", c.byLabel()} {
		config := replicas[0].in(view, c.config)
		config.CAData, config.CAFile, config.QPS = slices.Concat(caOf(t, replicas[0]), caOf(t, replicas[1])), "", -1
		config.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			mu.Lock()
			defer mu.Unlock()
			conn, err := new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(replicas[current].URL(), "https://"))
			if err == nil {
				connections = append(connections, conn)
			}
			return conn, err
		}
		for list, labels := range map[string]string{oracleLists[0]: ours, oracleLists[1]: ours, allNamespaces: teamKey + " in (" + c.label + ")"} {
			for _, semantics := range []any{nil, noStreaming{}} {
				informers = append(informers, viewInformer{startViewInformer(t, config, list, labels, semantics), list, i == 1 || list == allNamespaces})
			}
		}
	}

	direct, everHeld := connect(t, c.config), sets.New[string]()
	for round := range 2 * *viewRounds {
		cut := c.IntN(25)
		for step := range 25 {
			if c.change(t); step == cut && round%3 == 1 {
				mu.Lock()
				current = 1 - current
				for _, conn := range connections {
					_ = conn.Close()
				}
				mu.Unlock()
			}
		}
		for i := 0; i < len(informers); i += 2 {
			eventually(t, func() error {
				want := c.readable(t, direct, informers[i].list, informers[i].onlyLabelled)
				for _, informer := range informers[i : i+2] {
					if got := informer.versions(); !informer.HasSynced() || !maps.Equal(got, want) {
						return fmt.Errorf("round %d, %s (by label: %t): an informer holds\n%v\nand the caller may read\n%v", round, informer.list, informer.onlyLabelled, got, want)
					}
				}
				if len(want) > 0 {
					everHeld.Insert(informers[i].list)
				}
				return nil
			})
		}
	}
	if len(everHeld) != 3 {
		t.Errorf("the caller could only ever read %v; run more rounds", everHeld)
	}
}

func caOf(t *testing.T, g *runningGateway) []byte {
	t.Helper()
	ca, err := os.ReadFile(g.CAFile())
	must(t, err)
	return ca
}
