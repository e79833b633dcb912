package informers

import (
	"context"
	"fmt"
	"iter"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

// A Selection is one user's share of a kind: the objects that any of its terms selects.
// It has the methods of controller-runtime's Informer, and is safe for concurrent use.
type Selection struct {
	kind   *kind
	user   string
	form   Form
	synced chan struct{}

	// The kind's lock guards the fields below.
	terms         *Terms
	subscriptions []*subscription
	byTerm        map[termKey]*subscription
	byNamespace   map[string][]*subscription // "" has those that span namespaces
	members       table[member]              // what the handlers have been told
	indexes       map[string]*index
	listeners     []*listener
	stopped       bool

	pendingRemovals map[types.NamespacedName]*pendingRemoval
	// unswept has the namespaces in which a member may have lost its last binding.
	namespacesToRecheck map[string]struct{}
}

// A member is an object in a selection.
type member struct {
	*entry
	Item
}

// An Item is an object in the form of its selection. It is shared, and must not be changed.
type Item struct {
	Object Object
	Policy *Policy
}

func newSelection(k *kind, want Want) *Selection {
	return &Selection{
		kind:                k,
		user:                want.User,
		form:                want.Form,
		synced:              make(chan struct{}),
		members:             table[member]{},
		indexes:             map[string]*index{},
		pendingRemovals:     map[types.NamespacedName]*pendingRemoval{},
		namespacesToRecheck: map[string]struct{}{},
	}
}

// SetTerms changes what is selected. Handlers hear of the objects that enter and leave,
// and of no others.
func (s *Selection) SetTerms(terms *Terms) {
	s.kind.mu.Lock()
	defer s.kind.mu.Unlock()
	if !s.stopped {
		s.setTerms(terms)
	}
}

func (s *Selection) setTerms(terms *Terms) {
	s.terms = terms
	s.updateSubscriptions()
	s.kind.plan()
}

// rebind gives each term a binding, keeping those that are still wanted. The kind must plan after it.
func (s *Selection) updateSubscriptions() {
	var terms []Term
	switch r := s.kind.resource.Load(); {
	case r == nil || s.terms == nil:
	case r.namespaced:
		terms = s.terms.Namespaced
	default:
		terms = s.terms.ClusterScoped
	}

	previous := s.byTerm
	s.subscriptions, s.byTerm, s.byNamespace = nil, map[termKey]*subscription{}, map[string][]*subscription{}
	for _, term := range terms {
		key := termKey{term.Filter.String(), term.Policy}
		sub := previous[key]
		switch {
		case sub != nil:
			delete(previous, key)
		case s.byTerm[key] != nil || term.Filter.Impossible():
			continue
		default:
			sub = newSubscription(s, s.kind.sharedTermFor(term, s.form))
		}
		s.subscriptions, s.byTerm[key] = append(s.subscriptions, sub), sub
		s.byNamespace[sub.namespace] = append(s.byNamespace[sub.namespace], sub)
	}
	for _, unwanted := range previous {
		unwanted.release()
	}
}

type termKey struct {
	filter string
	policy *Policy
}

// bindingsIn yields the bindings that reach into a namespace, or all if that is empty.
func (s *Selection) subscriptionsIn(namespace string) iter.Seq[*subscription] {
	return func(yield func(*subscription) bool) {
		lists := [2][]*subscription{s.subscriptions}
		if namespace != "" {
			lists = [2][]*subscription{s.byNamespace[namespace], s.byNamespace[""]}
		}
		for _, list := range lists {
			for _, sub := range list {
				if !yield(sub) {
					return
				}
			}
		}
	}
}

// arrive handles a state that one of the bindings selects. The newest state wins.
func (s *Selection) addOrUpdate(sub *subscription, c change) {
	m := s.members.get(c.key)
	isNewer := c.rewound || c.revision > sub.removedAt[c.key] && (m == nil || c.revision > m.revision)
	if !isNewer || m != nil && m.entry == c.new {
		return
	}
	if removal := s.pendingRemovals[c.key]; m != nil && m.metadata.GetUID() != c.new.metadata.GetUID() {
		s.remove(c.key, removal)
		m = nil
	} else if removal != nil && (c.rewound || removal.revision <= c.revision) {
		s.setPendingRemoval(c.key, nil)
	}

	arrived := s.setMember(sub, c.key, c.new)
	if m == nil {
		s.notify(func(h cache.ResourceEventHandler) { h.OnAdd(arrived, c.initial) })
	} else {
		old := m.Object
		s.notify(func(h cache.ResourceEventHandler) { h.OnUpdate(old, arrived) })
	}
}

// hold makes an entry a member, in place of any other state of its object.
func (s *Selection) setMember(sub *subscription, key types.NamespacedName, e *entry) Object {
	m, old := &member{e, sub.item(e)}, s.members.get(key)
	s.members.set(key, m)
	for _, index := range s.indexes {
		index.replace(key, old, m)
	}
	return m.Object
}

// remove reports a member deleted. d is its departure, if it has one.
func (s *Selection) remove(key types.NamespacedName, removal *pendingRemoval) {
	m := s.members.get(key)
	s.members.delete(key)
	s.setPendingRemoval(key, nil)
	for _, index := range s.indexes {
		index.replace(key, m, nil)
	}

	var last any = cache.DeletedFinalStateUnknown{Key: cache.NamespacedNameAsObjectName(key).String(), Obj: m.Object}
	if removal != nil && s.form.canConvert(removal.last) && removal.last.metadata.GetUID() == m.metadata.GetUID() {
		final := s.form.convert(removal.last, s.kind.gvk)
		if removal.last.revision != removal.revision { // it left a filter of ours; a server would give the revision of that
			final, _ = final.DeepCopyObject().(Object)
			final.SetResourceVersion(removal.revision.String())
		}
		last = final
	}
	s.notify(func(h cache.ResourceEventHandler) { h.OnDelete(last) })
}

func (s *Selection) stop() {
	s.stopped = true
	for _, l := range s.listeners {
		l.stop()
	}
	s.terms, s.listeners = nil, nil
	s.updateSubscriptions()
	s.kind.removalCount -= len(s.pendingRemovals)
	clear(s.pendingRemovals)
	clear(s.members)
	clear(s.indexes)
}

// noteSync marks the first moment at which every term has been listed.
func (s *Selection) noteSync() {
	if ready, _ := s.ready(""); !ready || s.HasSynced() {
		return
	}
	close(s.synced)
	for _, l := range s.listeners {
		l.markSynced()
	}
}

// ready reports whether a namespace can be read, and if not, whether waiting is pointless.
func (s *Selection) ready(namespace string) (bool, error) {
	if s.stopped {
		return false, ErrStopped
	}
	ready := s.terms != nil
	for sub := range s.subscriptionsIn(namespace) {
		if sub.source.usable() {
			continue
		}
		if err := sub.target.refusal(); err != nil {
			return false, err
		}
		ready = false
	}
	return ready, nil
}

// WaitForSync returns once every present term has been listed, or at once with the reason
// why one is refused. The pool keeps trying.
func (s *Selection) WaitForSync(ctx context.Context) error {
	return s.kind.await(ctx, func() (bool, error) { return s.ready("") })
}

// Err returns why the selection is not being kept current, or nil.
func (s *Selection) Err() error {
	s.kind.mu.RLock()
	defer s.kind.mu.RUnlock()
	if _, err := s.ready(""); err != nil {
		return err
	}
	for _, sub := range s.subscriptions {
		if sub.source.err != nil {
			return sub.source.err
		}
	}
	return nil
}

// HasSynced reports whether the selection has ever been complete.
func (s *Selection) HasSynced() bool { return wakeup.Happened(s.synced) }

// HasSyncedChecker is done when HasSynced is true.
func (s *Selection) HasSyncedChecker() cache.DoneChecker {
	return checker{fmt.Sprintf("%s for %s", s.kind.gvk.Kind, s.user), s.synced}
}

// IsStopped reports whether the selection or its pool has been stopped.
func (s *Selection) IsStopped() bool {
	s.kind.mu.RLock()
	defer s.kind.mu.RUnlock()
	return s.stopped || wakeup.Happened(s.kind.pool.runner.ended)
}

type checker struct {
	name string
	done chan struct{}
}

func (c checker) Name() string          { return c.name }
func (c checker) Done() <-chan struct{} { return c.done }
