package informers

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
)

// A handover moves a subscription between two working informers with no change lost or repeated.
//
// The new informer may be ahead of the old one, and switching at once would skip the changes in
// between. So the subscription stays with the old informer, and saves what the new one reports
// meanwhile. Once the old one has reached the revision at which the saving began, the subscription
// switches, and replays the saved changes that it has not had.
type handover struct {
	to      *informer
	selects func(*entry) bool // applies the term's filter to an entry of to
	overlap revision          // the progress of to when the handover began
	changes []change          // what to has reported since
	cancel  func()            // stops the goroutine that waits for the old informer
}

// beginHandover starts a handover, or switches at once if the old informer is not behind the new
// one. If the old one cannot be brought up to date, the subscription gives up on the changes in
// between and attaches to the new one.
func (sub *subscription) beginHandover(to *informer) {
	sub.cancelHandover()
	k, from, overlap := to.kind, sub.source, to.progress
	h := &handover{to: to, selects: to.matcherOf(sub.term), overlap: overlap}
	if from.progress >= overlap {
		sub.warnOfDifferences(from, sub.selects, to, h.selects)
		sub.switchTo(to, nil)
		return
	}

	sub.warnOfDifferences(to, h.selects, from, sub.selects)
	sub.handover = h
	to.subscriptions.add(sub)
	h.cancel = k.pool.runner.spawn(func(ctx context.Context) {
		err := from.waitForRevision(ctx, overlap)
		k.mu.Lock()
		defer k.mu.Unlock()
		if err != nil && sub.handover == h {
			sub.attach(to, max(sub.receivedUpTo, from.progress))
		}
		k.plan() // finishes this handover, and all others that are ready, in one step
	})
}

// switchTo finishes a handover. missed has the new source's changes since the handover began.
func (sub *subscription) switchTo(to *informer, missed []change) {
	receivedUpTo := max(sub.receivedUpTo, sub.source.progress)
	sub.setSource(to)
	sub.receivedUpTo = receivedUpTo
	for _, c := range missed {
		sub.receive(c)
	}
	sub.adoptEntries()
	// If the new source relisted meanwhile, it will never report the deletion of an object that
	// only the old source saw.
	sub.selection.namespacesToRecheck[sub.namespace] = struct{}{}
}

func (sub *subscription) cancelHandover() {
	if h := sub.handover; h != nil {
		h.cancel()
		h.to.subscriptions.remove(sub)
		sub.handover = nil
	}
}

// warnOfDifferences marks the objects on which the two informers of a handover disagree, in the one
// that is behind. A controller's handler and its reads may be on different sides of the handover,
// and a read must not return a state older than the event that caused it.
func (sub *subscription) warnOfDifferences(ahead *informer, inAhead func(*entry) bool, behind *informer, inBehind func(*entry) bool) {
	for key, e := range ahead.objects.in(sub.namespace) {
		if inAhead(e) {
			behind.expect(key, e.revision)
		}
	}
	for key, e := range behind.objects.in(sub.namespace) {
		if inBehind(e) && !inAhead(ahead.objects.get(key)) {
			behind.expect(key, ahead.progress)
		}
	}
}

// warnReaders does as warnOfDifferences, for a change that either informer reports during the handover.
func (h *handover) warnReaders(sub *subscription, reporter *informer, c change) {
	selects, other := sub.selects, h.to
	if reporter == h.to {
		selects, other = h.selects, sub.source
	}
	if selects(c.old) || selects(c.new) {
		other.expect(c.key, c.revision)
	}
}

// expect makes readers look an object up until the informer has reached a revision.
func (i *informer) expect(key types.NamespacedName, at revision) {
	if at > i.knownUpTo(key) && i.term.form != Ownership {
		i.kind.lastWrite++
		i.addUnknownWrite(key, at)
	}
}
