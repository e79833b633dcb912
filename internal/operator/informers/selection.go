package informers

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

// A Selection is the part of a kind that one user has asked for: the objects that match any of its
// terms. It has the methods of controller-runtime's Informer, and is safe for concurrent use.
type Selection struct {
	kind    *kind
	user    string
	form    Form
	clients *clients // of its identity
	synced  chan struct{}

	// The kind's lock guards the fields below.
	terms         *Terms
	subscriptions []*subscription // one for each term
	byTerm        map[termKey]*subscription
	byNamespace   map[string][]*subscription // "" has those that span namespaces
	members       table[member]              // the objects, in the states last queued for the handlers
	indexes       map[string]*index
	listeners     []*listener
	onServed      []func()
	stopped       bool

	pendingRemovals map[types.NamespacedName]*pendingRemoval
	// namespacesToRecheck has the namespaces in which a subscription has ended or changed its
	// informer, so that a member may no longer match any. "" stands for all.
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
	clients := k.pool.clients
	if want.Identity != nil {
		clients = want.Identity.clients
	}
	return &Selection{
		clients:             clients,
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

// SetTerms changes what is selected. Handlers receive an add for each object that enters and a
// delete for each that leaves, and nothing for those that stay.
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

// updateSubscriptions gives each term a subscription, keeping those that are still wanted and
// releasing the rest. A new subscription has no informer, so the caller must call plan next.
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
			sub = newSubscription(s, s.kind.sharedTermFor(term, s.form, s.clients))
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

// subscriptionsIn yields the subscriptions that may have objects in a namespace, or all of them if
// namespace is empty.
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

// addOrUpdate handles a new state of an object that matches a subscription. Several subscriptions
// may report the same object, each at its own pace, so a state that is no newer than the member's
// is ignored. An object that has been replaced by another of the same name is reported as a delete
// and an add.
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

// setMember stores and indexes an entry, in place of any other state of its object. It tells no
// handler.
func (s *Selection) setMember(sub *subscription, key types.NamespacedName, e *entry) Object {
	m, old := &member{e, sub.item(e)}, s.members.get(key)
	s.members.set(key, m)
	for _, index := range s.indexes {
		index.replace(key, old, m)
	}
	return m.Object
}

// remove drops a member and reports it deleted. removal may be nil. If it has no final state for
// the object, handlers get a DeletedFinalStateUnknown, as they do in client-go.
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
		if removal.last.revision != removal.revision {
			// The object left a filter that was applied in memory. A server would report its
			// previous state with the revision of the change, so do the same.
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
	s.terms, s.listeners, s.onServed = nil, nil, nil
	s.updateSubscriptions()
	s.kind.removalCount -= len(s.pendingRemovals)
	clear(s.pendingRemovals)
	clear(s.members)
	clear(s.indexes)
}

// noteSync marks the selection synced the first time that canStart is true.
func (s *Selection) noteSync() {
	if s.HasSynced() {
		return
	}
	if ok, _ := s.canStart(); !ok {
		return
	}
	close(s.synced)
	for _, l := range s.listeners {
		l.markSynced()
	}
}

// canStart reports whether the selection's user has all that it can get: each term has been listed
// or is forbidden. So one namespace that lacks a grant does not hold up the others. If every term is
// forbidden, that is an error.
func (s *Selection) canStart() (bool, error) {
	settled, forbidden, err := s.settled(types.NamespacedName{})
	if settled && forbidden != nil && !slices.ContainsFunc(s.subscriptions, func(sub *subscription) bool { return sub.source.usable() }) {
		return false, forbidden
	}
	return settled, err
}

// settled reports whether each term that may hold a key has a usable informer or is forbidden, and
// returns the refusal of one that is forbidden. A key with no name stands for a namespace, and an
// empty key for all. err says that waiting is pointless, because the selection has stopped or a term
// is invalid.
func (s *Selection) settled(key types.NamespacedName) (settled bool, forbidden, err error) {
	if s.stopped {
		return false, nil, ErrStopped
	}
	settled = s.terms != nil
	for sub := range s.subscriptionsIn(key.Namespace) {
		if sub.source.usable() || !sub.term.mayHold(key) {
			continue
		}
		switch refusal := sub.target.refusal(); {
		case refusal == nil:
			settled = false
		case apierrors.IsForbidden(refusal):
			forbidden = refusal
		default:
			return false, nil, refusal
		}
	}
	return settled, forbidden, nil
}

// complete reports whether every term has a usable informer. It returns an error if the selection
// has stopped or any term is refused.
func (s *Selection) complete() (bool, error) {
	settled, forbidden, err := s.settled(types.NamespacedName{})
	return settled && forbidden == nil, cmp.Or(err, forbidden)
}

// WaitForSync returns once each of the selection's current terms has been listed or is forbidden.
// It fails if all are forbidden, or one is invalid. The pool keeps trying all the same.
func (s *Selection) WaitForSync(ctx context.Context) error { return s.kind.await(ctx, s.canStart) }

// Err returns why the selection is not being kept current, or nil.
func (s *Selection) Err() error {
	s.kind.mu.RLock()
	defer s.kind.mu.RUnlock()
	if _, err := s.complete(); err != nil {
		return err
	}
	for _, sub := range s.subscriptions {
		if sub.source.err != nil {
			return sub.source.err
		}
	}
	return nil
}

// HasSynced reports whether WaitForSync would have succeeded. Once true it stays true, even if the
// terms change.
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

// A checker implements client-go's DoneChecker.
type checker struct {
	name string
	done chan struct{}
}

func (c checker) Name() string          { return c.name }
func (c checker) Done() <-chan struct{} { return c.done }
