package access

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// maxRemembered bounds the tokens, and the leases that nobody holds, that are
// kept for later requests.
const maxRemembered = 50_000

// maxRememberedSize bounds what the caller chose of each such lease, in bytes.
const maxRememberedSize = 2 << 10

// A leaseKey is all that the requests which share a lease have in common.
type leaseKey struct {
	caller     digest
	attributes requestAttributes
}

func (s *sharedLease) key() leaseKey { return leaseKey{s.caller.id, s.attributes} }

// A leaseTable finds the lease that requests share.
type leaseTable struct {
	mu    sync.Mutex // guards the fields below
	byKey map[leaseKey]*sharedLease
	// The table is cut down when it reaches this size, or maxRemembered if that is more.
	cutAt int
}

// hold makes l a holder of the caller's lease on some attributes, which may not be valid yet.
func (c *Controller) hold(l *Lease, caller *Caller, attributes requestAttributes) {
	t, key := &c.leases, leaseKey{caller.id, attributes}
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.shared = t.byKey[key]; l.shared != nil && l.shared.admit(l) {
		return
	}
	if len(t.byKey) >= max(t.cutAt, maxRemembered) {
		for _, s := range t.byKey {
			t.removeLocked(s, unheld)
		}
		t.cutAt = len(t.byKey) + maxRemembered
	}
	l.shared = &sharedLease{controller: c, caller: caller, attributes: attributes}
	l.shared.admit(l)
	t.byKey[key] = l.shared
}

// admit adds a holder, unless the lease is lost.
func (s *sharedLease) admit(l *Lease) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lost != nil {
		return false
	}
	s.holders.add(l)
	return true
}

// has reports whether there is a lease, valid or not.
func (t *leaseTable) has(key leaseKey) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byKey[key] != nil
}

// tooLargeToKeep reports whether a caller has made its request too large to be remembered.
func tooLargeToKeep(caller *Caller, attributes requestAttributes) bool {
	size := attributes.size()
	for name, values := range caller.impersonation {
		size += len(name) + len(strings.Join(values, ""))
	}
	return size > maxRememberedSize
}

// These choose the leases to remove. They require s.mu.
func unheld(s *sharedLease) bool { return len(s.holders) == 0 }
func isLost(s *sharedLease) bool { return s.lost != nil }

// removeIf takes a lease out of the table and the index for good, if it is chosen.
func (t *leaseTable) removeIf(s *sharedLease, chosen func(*sharedLease) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeLocked(s, chosen)
}

// removeLocked is removeIf for a caller that holds t.mu.
func (t *leaseTable) removeLocked(s *sharedLease, chosen func(*sharedLease) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !chosen(s) {
		return
	}
	if t.byKey[s.key()] == s {
		delete(t.byKey, s.key())
	}
	s.controller.index.replace(s, s.checks, nil)
	s.removed = true
}

// sweep forgets the leases that nobody holds and that lapsed before the given time.
func (t *leaseTable) sweep(before time.Time) {
	t.mu.Lock()
	all := slices.AppendSeq(make([]*sharedLease, 0, len(t.byKey)), maps.Values(t.byKey))
	t.mu.Unlock()
	for _, s := range all {
		t.removeIf(s, func(s *sharedLease) bool { return unheld(s) && s.lapse.Before(before) })
	}
}

func (t *leaseTable) len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byKey)
}
