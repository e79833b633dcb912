package informers

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var secretKind = corev1.SchemeGroupVersion.WithKind("Secret")

// testingT is what *testing.T and *rapid.T have in common.
type testingT interface {
	Helper()
	Context() context.Context
	Fatalf(format string, args ...any)
}

// A fixture is a running pool in front of a fake server.
type fixture struct {
	*fakeServer
	t     testingT
	pool  *Pool
	began Mark   // when the writes that it reports were sent
	stop  func() // ends the pool, and waits for Run to return
}

// withPool runs a test in a synctest bubble. That also fails the test if a goroutine outlives the
// pool.
func withPool(t *testing.T, test func(*testing.T, *fixture), configure ...func(*Options)) {
	synctest.Test(t, func(t *testing.T) {
		f := startPool(t, configure...)
		defer f.stop()
		test(t, f)
	})
}

func startPool(t testingT, configure ...func(*Options)) *fixture {
	server := newFakeServer()
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(secretKind, meta.RESTScopeNamespace)
	options := Options{
		Config:       &rest.Config{Host: "http://127.0.0.1", Transport: server, QPS: -1},
		Mapper:       mapper,
		OnWatchError: func(context.Context, *cache.Reflector, error) {},
	}
	for _, change := range configure {
		change(&options)
	}
	pool, err := New(options)
	if err != nil {
		t.Fatalf("New: %v", err)
	}

	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), logr.Discard()))
	var running sync.WaitGroup
	running.Go(func() { _ = pool.Run(ctx) }) // fails only if it is called twice
	return &fixture{fakeServer: server, t: t, pool: pool, stop: func() {
		cancel()
		running.Wait()
	}}
}

// advance lets some time pass, and then waits until nothing more can happen without more.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

const (
	// probeTime is how long a probe waits for its bookmark.
	probeTime = (probeSeconds - 2) * time.Second
	// longEnough outlasts a handover's probes, and the longest delay between two retries.
	longEnough = 15 * time.Second
)

var plainPolicy = &Policy{}

// termsOf makes a term of each filter, which is written as fakeServer describes.
func termsOf(policy *Policy, filters ...string) *Terms {
	terms := &Terms{}
	for _, text := range filters {
		var filter selector.Filter
		for part := range strings.FieldsSeq(text) {
			if namespace, ok := strings.CutPrefix(part, "ns:"); ok {
				filter = filter.With(selector.NamespaceField, namespace)
			} else if field, ok := strings.CutPrefix(part, "field:"); ok {
				filter = filter.And(selector.NewFilter("", nil, fields.ParseSelectorOrDie(field)))
			} else if part != "all" {
				label, err := labels.Parse(part)
				if err != nil {
					panic(err)
				}
				filter = filter.And(selector.NewFilter("", label, nil))
			}
		}
		terms.Namespaced = append(terms.Namespaced, Term{filter, policy})
	}
	return terms
}

// A user is a selection with a handler that records its calls.
type user struct {
	*Selection
	t testingT

	mu     sync.Mutex // guards events
	events []string
}

// use selects typed Secrets that match any of the filters.
func (f *fixture) use(filters ...string) *user {
	f.t.Helper()
	return f.useAs(Typed, plainPolicy, filters...)
}

func (f *fixture) useAs(form Form, policy *Policy, filters ...string) *user {
	f.t.Helper()
	return f.useWant(Want{User: strings.Join(filters, " or "), Kind: secretKind, Form: form, Terms: termsOf(policy, filters...)})
}

func (f *fixture) useWant(want Want) *user {
	f.t.Helper()
	s, err := f.pool.Select(want)
	if err != nil {
		f.t.Fatalf("Select: %v", err)
	}
	u := &user{Selection: s, t: f.t}
	u.handle(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { u.record(added(object.(Object))) },
		UpdateFunc: func(_, object any) { u.record(updated(object.(Object))) },
		DeleteFunc: func(object any) {
			if unknown, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = unknown.Obj
			}
			u.record(deleted(object.(Object)))
		},
	})
	synctest.Wait()
	return u
}

func (u *user) handle(handler cache.ResourceEventHandler) cache.ResourceEventHandlerRegistration {
	u.t.Helper()
	registration, err := u.AddEventHandler(handler)
	if err != nil {
		u.t.Fatalf("AddEventHandler: %v", err)
	}
	return registration
}

func stateOf(o Object) string { return o.GetName() + "@" + o.GetResourceVersion() }
func added(o Object) string   { return "add " + stateOf(o) }
func updated(o Object) string { return "update " + stateOf(o) }
func deleted(o Object) string { return "delete " + o.GetName() }

func (u *user) record(event string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.events = append(u.events, event)
}

// takeEvents returns the handler's calls since the last time.
func (u *user) takeEvents() []string {
	u.mu.Lock()
	defer u.mu.Unlock()
	events := u.events
	u.events = nil
	return events
}

// wantEvents checks the handler's calls since the last check, once the pool is idle.
func (u *user) wantEvents(want ...string) {
	u.t.Helper()
	synctest.Wait()
	wantEqual(u.t, "events", u.takeEvents(), want)
}

func (u *user) wantEventsInAnyOrder(want ...string) {
	u.t.Helper()
	synctest.Wait()
	wantEqual(u.t, "events", sorted(u.takeEvents()), sorted(want))
}

// withTimeout returns the context for a call that should succeed. Without a timeout, a call that
// waits for a failing informer would spin through the bubble's time for ever.
func (u *user) withTimeout() (context.Context, context.CancelFunc) {
	return context.WithTimeout(u.t.Context(), time.Minute)
}

// list returns the states that a List finds, sorted.
func (u *user) list(q Query) (states []string) {
	u.t.Helper()
	ctx, cancel := u.withTimeout()
	defer cancel()
	items, err := u.List(ctx, q)
	if err != nil {
		u.t.Fatalf("List: %v", err)
	}
	for _, item := range items {
		states = append(states, stateOf(item.Object))
	}
	return sorted(states)
}

// wantObjects checks that a List returns exactly these states, and that a Get finds each.
func (u *user) wantObjects(want ...*corev1.Secret) {
	u.t.Helper()
	wantEqual(u.t, "listed objects", u.list(Query{}), statesOf(want...))
	for _, secret := range want {
		if got := u.get(secret.Namespace + "/" + secret.Name); got == nil || stateOf(got) != stateOf(secret) {
			u.t.Fatalf("Get returned %v, want %s", got, stateOf(secret))
		}
	}
}

func (u *user) get(name string) Object {
	u.t.Helper()
	ctx, cancel := u.withTimeout()
	defer cancel()
	item, err := u.Get(ctx, keyNamed(name), false)
	if err != nil {
		u.t.Fatalf("Get: %v", err)
	}
	return item.Object
}

// wantWatches checks the filters of the watches that are open on the server, once the pool is idle.
func (f *fixture) wantWatches(want ...string) {
	f.t.Helper()
	synctest.Wait()
	wantEqual(f.t, "open watches", f.watched(), sorted(want))
}

// wantRequests checks the requests since the last takeRequests, once the pool is idle.
func (f *fixture) wantRequests(want ...string) {
	f.t.Helper()
	synctest.Wait()
	wantEqual(f.t, "requests", f.takeRequests(), sorted(want))
}

// wrote reports a write and its result to the pool, as a client would.
func (f *fixture) wrote(secret *corev1.Secret) *corev1.Secret {
	f.pool.Wrote(Write{Kind: secretKind, Key: keyOf(secret), Result: secret, Began: f.began})
	return secret
}

// wroteWithNoResult reports a write whose outcome the client does not know.
func (f *fixture) wroteWithNoResult(name string) {
	f.pool.Wrote(Write{Kind: secretKind, Key: keyNamed(name)})
}

// inBackground calls f in a goroutine. The channel has its result, and is empty until then.
func inBackground(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	synctest.Wait()
	return done
}

func statesOf(secrets ...*corev1.Secret) (states []string) {
	for _, secret := range secrets {
		states = append(states, stateOf(secret))
	}
	return sorted(states)
}

func sorted(values []string) []string { return slices.Sorted(slices.Values(values)) }

func wantEqual(t testingT, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %q, want %q", what, got, want)
	}
}
