package cache_test

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kubefan/kubefan/cache"
)

// An operator is a manager with a namespace of its own.
type operator struct {
	manager.Manager
	t         failer
	proxy     *managerProxy
	namespace string
}

// A setup changes how an operator is made. It is given the operator's namespace.
type setup func(namespace string, config *rest.Config, options *manager.Options)

// confined keeps the manager's own cache away from the other tests' objects.
func confined(namespace string, _ *rest.Config, options *manager.Options) {
	options.Cache.DefaultNamespaces = map[string]crcache.Config{namespace: {}}
}

// unprivileged makes the operator a user, named after its namespace, who has no grants.
func unprivileged(namespace string, config *rest.Config, _ *manager.Options) {
	config.Impersonate.UserName = namespace
}

func newOperator(t failer, setups ...setup) *operator {
	t.Helper()
	o := &operator{t: t, proxy: newManagerProxy(), namespace: newNamespace(t, nil)}
	restConfig := cluster.Admin()
	restConfig.Wrap(o.proxy.Wrap)
	options := manager.Options{
		Scheme:     scheme,
		NewCache:   cache.New,
		NewClient:  cache.NewClient,
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	}
	for _, change := range setups {
		change(o.namespace, restConfig, &options)
	}
	var err error
	o.Manager, err = manager.New(restConfig, options)
	must(t, err)
	return o
}

func startOperator(t failer, setups ...setup) *operator {
	t.Helper()
	return newOperator(t, setups...).start()
}

func (o *operator) start() *operator {
	o.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- o.Start(ctx) }()
	o.t.Cleanup(func() {
		cancel()
		must(o.t, <-ended)
	})
	select {
	case <-o.Elected():
	case <-o.ctx().Done():
		o.t.Fatalf("the manager did not start")
	}
	return o
}

// ctx ends if the test hangs.
func (o *operator) ctx() context.Context {
	ctx, cancel := context.WithTimeout(o.t.Context(), patience)
	o.t.Cleanup(cancel)
	return ctx
}

// scope returns a scope in the operator's namespace.
func (o *operator) scope(name string) *cache.Scope {
	o.t.Helper()
	return o.scopeWith(cache.ScopeOptions{Name: name, Namespaces: []string{o.namespace}})
}

func (o *operator) scopeWith(options cache.ScopeOptions) *cache.Scope {
	o.t.Helper()
	scope, err := cache.NewScope(o.Manager, options)
	must(o.t, err)
	return scope
}

// watch returns a synced watch, and what its handler is told.
func (o *operator) watch(scope *cache.Scope, object client.Object, filter cache.Filter) (*cache.Watch, *recorder) {
	o.t.Helper()
	w, err := scope.Watch(object, filter)
	must(o.t, err)
	r := record(o.t, w.Informer())
	r.awaitSync()
	return w, r
}

// wantInformers waits until the informers are as described, with "NS" for the operator's namespace.
func (o *operator) wantInformers(want ...string) {
	o.t.Helper()
	eventually(o.t, func() error {
		var got []string
		for _, s := range cache.Informers(o.GetCache()) {
			got = append(got, strings.ReplaceAll(fmt.Sprintf("%s %s [%s] for %s", s.Form, s.Kind.Kind, s.Filter, strings.Join(s.Users, ",")), o.namespace, "NS"))
		}
		return same("informers", got, want)
	})
}

func (o *operator) wantOpenWatches(part string, want int) {
	o.t.Helper()
	eventually(o.t, func() error { return same("open watches", []int{o.proxy.open(part)}, []int{want}) })
}

// fromMemory fails if f reads from the server.
func (o *operator) fromMemory(f func()) {
	o.t.Helper()
	before, _ := o.proxy.counts()
	f()
	if after, _ := o.proxy.counts(); after != before {
		o.t.Fatalf("%d reads went to the server", after-before)
	}
}

func (o *operator) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: o.namespace, Name: name}
}

// grant lets an unprivileged operator list and watch a resource in a namespace, or in all.
// If there are names, the grant is for those only.
func (o *operator) grant(namespace, resource string, names ...string) (revoke func()) {
	o.t.Helper()
	named := metav1.ObjectMeta{GenerateName: "grant-"}
	role := &rbacv1.ClusterRole{ObjectMeta: named, Rules: []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{resource}, ResourceNames: names, Verbs: []string{"list", "watch"}}}}
	must(o.t, admin.Create(o.ctx(), role))
	subjects, ref := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: o.namespace}}, rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}
	var binding client.Object = &rbacv1.ClusterRoleBinding{ObjectMeta: named, Subjects: subjects, RoleRef: ref}
	if named.Namespace = namespace; namespace != "" {
		binding = &rbacv1.RoleBinding{ObjectMeta: named, Subjects: subjects, RoleRef: ref}
	}
	must(o.t, admin.Create(o.ctx(), binding))
	return func() { must(o.t, admin.Delete(o.ctx(), binding)) }
}

func newNamespace(t failer, labels map[string]string) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "ns-", Labels: labels}}
	must(t, admin.Create(t.Context(), namespace))
	return namespace.Name
}

// secret returns an unsaved Secret. Its labels are written as in a selector.
func secret(namespace, name, labelled string) *corev1.Secret {
	set, err := labels.ConvertSelectorToLabelsMap(labelled)
	if err != nil {
		panic(err)
	}
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: set}}
}

// put creates a Secret, or sets its labels, with a client that bypasses the operator's cache.
func (o *operator) put(name, labelled string) {
	o.t.Helper()
	must(o.t, put(o.t.Context(), admin, secret(o.namespace, name, labelled)))
}

func put(ctx context.Context, c client.Client, s *corev1.Secret) error {
	if err := c.Update(ctx, s); client.IgnoreNotFound(err) != nil || err == nil {
		return err
	}
	return c.Create(ctx, s)
}

func (o *operator) remove(name string) {
	o.t.Helper()
	must(o.t, admin.Delete(o.t.Context(), secret(o.namespace, name, "")))
}

func matching(selector string) client.ListOption {
	parsed, err := labels.Parse(selector)
	if err != nil {
		panic(err)
	}
	return client.MatchingLabelsSelector{Selector: parsed}
}

func secretMetadata() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
}

// wantList fails unless a list of Secrets has just these names, given in order.
func (o *operator) wantList(reader client.Reader, want string, options ...client.ListOption) {
	o.t.Helper()
	o.wantListOf(&corev1.SecretList{}, reader, want, options...)
}

func (o *operator) wantListOf(list client.ObjectList, reader client.Reader, want string, options ...client.ListOption) {
	o.t.Helper()
	must(o.t, reader.List(o.ctx(), list, options...))
	must(o.t, same("listed", describeItems(list, client.Object.GetName), strings.Fields(want)))
}

func describeItems(list client.ObjectList, describe func(client.Object) string) (items []string) {
	_ = meta.EachListItem(list, func(item runtime.Object) error {
		items = append(items, describe(item.(client.Object)))
		return nil
	})
	slices.Sort(items)
	return items
}

func same[T comparable](what string, got, want []T) error {
	if !slices.Equal(got, want) {
		return fmt.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
	return nil
}
