package cache_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubefan/kubefan/cache"
)

func byLabel(key string) client.IndexerFunc {
	return func(object client.Object) []string { return []string{object.GetLabels()[key]} }
}

func wantError[E error](t *testing.T, err error) {
	t.Helper()
	if typed, ok := errors.AsType[E](err); !ok {
		t.Fatalf("got %v, want a %T", err, typed)
	}
}

func wantNotFound(t failer, err error) {
	t.Helper()
	if !apierrors.IsNotFound(err) {
		t.Fatalf("got %v, want NotFound", err)
	}
}

func TestCoveredReadComesFromMemoryAndAnyOtherFromTheServer(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	scope := o.scope("s")
	c := scope.GetClient()
	o.put("a", "tier=web,size=big")
	o.put("b", "tier=db")
	o.put("c", "tier=cache,size=big")
	o.watch(scope, &corev1.Secret{}, cache.Where(matching("tier=web")))
	o.watch(scope, &corev1.Secret{}, cache.Where(matching("tier=db")).Or(client.MatchingFields{"metadata.name": "absent"}))
	must(t, scope.GetFieldIndexer().IndexField(o.ctx(), &corev1.Secret{}, "size", byLabel("size")))

	o.fromMemory(func() {
		must(t, c.Get(o.ctx(), o.key("a"), &corev1.Secret{}))
		must(t, c.Get(o.ctx(), o.key("b"), secretMetadata()))
		wantNotFound(t, c.Get(o.ctx(), o.key("absent"), &corev1.Secret{}))
		o.wantList(c, "a b", matching("tier in (web,db)"))
		o.wantList(c, "a", matching("tier in (web,db)"), client.MatchingFields{"size": "big", "type": "Opaque"}, client.InNamespace(o.namespace))
		o.wantList(c, "", matching("tier=web"), client.MatchingFields{"type": "other"})
	})

	must(t, c.Get(o.ctx(), o.key("c"), &corev1.Secret{}))
	wantNotFound(t, c.Get(o.ctx(), o.key("d"), &corev1.Secret{}))
	o.wantList(c, "a b c")
	o.wantList(c, "a b", client.Limit(2))
	o.wantList(c, "a c", client.MatchingFields{"size": "big"})
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	o.wantListOf(list, c, "a", matching("tier=web"))
	o.wantOpenWatches("/secrets", 3)
}

func TestReadFindsWhatAnyOfTheScopesHandlersHasHeardOf(t *testing.T) {
	t.Parallel()
	// With a transform, a filter on a field keeps its own informer.
	o := startOperator(t, withOptions(func(options *crcache.Options) { options.DefaultTransform = crcache.TransformStripManagedFields() }))
	scope := o.scope("s")
	o.watch(scope, &corev1.Secret{}, cache.Filter{})
	_, events := o.watch(scope, &corev1.Secret{}, cache.Where(client.MatchingFields{"type": "Opaque"}))
	defer o.proxy.stall("Bookmarks=true&resourceVersionMatch")() // the watch with no selector
	o.put("a", "")
	events.want("add a")
	o.fromMemory(func() { must(t, scope.GetClient().Get(o.ctx(), o.key("a"), &corev1.Secret{})) })
}

func TestTwoValuesOfOneIndexAreNoContradiction(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	scope := o.scope("s")
	o.put("a", "x=1,y=1")
	o.watch(scope, &corev1.Secret{}, red)
	must(t, scope.GetFieldIndexer().IndexField(o.ctx(), &corev1.Secret{}, "key", func(object client.Object) []string {
		return slices.Collect(maps.Keys(object.GetLabels()))
	}))
	o.wantList(scope.GetClient(), "a", client.MatchingFieldsSelector{Selector: fields.ParseSelectorOrDie("key=x,key=y")})
}

func TestUncoveredReadMayFailInstead(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	scope := o.scopeWith(cache.ScopeOptions{Name: "s", Namespaces: []string{o.namespace}, FailUncoveredReads: true, Reads: []client.Object{&corev1.ConfigMap{}}})
	c := scope.GetClient()
	o.put("a", "red=1")
	o.put("b", "")
	o.watch(scope, &corev1.Secret{}, red)

	o.fromMemory(func() {
		o.wantList(c, "a", matching("red=1"))
		wantError[*cache.NotCoveredError](t, c.Get(o.ctx(), o.key("b"), &corev1.Secret{}))
		wantError[*cache.NotCoveredError](t, c.List(o.ctx(), &corev1.SecretList{}))
	})
	if err := c.List(o.ctx(), &corev1.SecretList{}); !errors.Is(err, reconcile.TerminalError(nil)) {
		t.Errorf("a controller would retry %v", err)
	}
	o.wantList(scope.GetAPIReader(), "a b")
	wantNotFound(t, c.Get(o.ctx(), o.key("a"), &corev1.ConfigMap{}))
}

func TestOnlyWatchedFindsNothingOutsideTheFilter(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	scope := o.scope("s")
	c := scope.GetClient()
	o.put("a", "red=1")
	o.put("b", "")
	o.watch(scope, &corev1.Secret{}, red)
	o.fromMemory(func() {
		must(t, c.Get(o.ctx(), o.key("a"), &corev1.Secret{}, cache.OnlyWatched))
		wantNotFound(t, c.Get(o.ctx(), o.key("b"), &corev1.Secret{}, cache.OnlyWatched))
		must(t, scope.RemoveNamespaces(o.namespace))
		wantNotFound(t, c.Get(o.ctx(), o.key("a"), &corev1.Secret{}, cache.OnlyWatched))
	})
}

func TestScopeReadsOnlyWhatItDeclared(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	elsewhere := secret(newNamespace(t, nil), "elsewhere", "red=1")
	must(t, admin.Create(o.ctx(), elsewhere))
	o.put("a", "red=1")
	other := o.scopeWith(cache.ScopeOptions{Name: "other"})
	o.watch(other, &corev1.Secret{}, red)
	o.watch(other, &corev1.ConfigMap{}, red)
	scope := o.scope("s")
	o.watch(scope, &corev1.Secret{}, red)

	for _, reader := range []client.Reader{scope.GetClient(), scope.GetCache(), scope.GetAPIReader()} {
		o.wantList(reader, "a", matching("red"))
		o.wantList(reader, "a")
		for _, err := range []error{
			reader.Get(o.ctx(), client.ObjectKeyFromObject(elsewhere), &corev1.Secret{}),
			reader.List(o.ctx(), &corev1.SecretList{}, client.InNamespace(elsewhere.Namespace)),
		} {
			if refusal, ok := errors.AsType[*cache.OutOfScopeError](err); !ok || refusal.Namespace != elsewhere.Namespace || !errors.Is(err, reconcile.TerminalError(nil)) {
				t.Errorf("got %v, want a terminal error that names the namespace", err)
			}
		}
		wantError[*cache.OutOfScopeError](t, reader.List(o.ctx(), &corev1.ConfigMapList{}))
	}
	wantError[*cache.OutOfScopeError](t, scope.GetClient().SubResource("status").Get(o.ctx(), elsewhere, elsewhere))

	scope.Close()
	wantError[*cache.OutOfScopeError](t, scope.GetClient().Get(o.ctx(), o.key("a"), &corev1.Secret{}))
}

func TestManagersClientStartsNoInformerOnAKindThatAScopeFilters(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	o.put("a", "red=1")
	o.put("b", "")
	o.watch(o.scope("s"), &corev1.Secret{}, red)

	o.fromMemory(func() { o.wantList(o.GetClient(), "a", client.InNamespace(o.namespace), matching("red")) })
	o.wantList(o.GetClient(), "a b", client.InNamespace(o.namespace))
	must(t, o.GetClient().Get(o.ctx(), o.key("b"), &corev1.Secret{}))
	o.wantInformers("typed Secret [namespace NS; labels red] for manager,s")
}

func TestReaderMayChangeWhatItIsGiven(t *testing.T) {
	t.Parallel()
	o := startOperator(t, confined)
	c := o.GetClient()
	written := secret(o.namespace, "a", "red=1")
	must(t, c.List(o.ctx(), &corev1.SecretList{}))
	defer o.proxy.stall("/secrets")()
	must(t, c.Create(o.ctx(), written))
	written.Labels["red"] = "changed"

	for range 2 {
		for _, object := range []client.Object{&corev1.Secret{}, secretMetadata()} {
			must(t, c.Get(o.ctx(), o.key("a"), object))
			must(t, same("label", []string{object.GetLabels()["red"]}, []string{"1"}))
			object.GetLabels()["red"] = "changed"
		}
	}
}
