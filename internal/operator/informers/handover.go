package informers

import "context"

// A handover moves a binding between two working informers with no change lost or repeated.
//
// The new one's changes are put aside from its present revision on. Once the old one has
// reached that, the two overlap: the binding leaves the old one, and goes on with the new
// one's changes from just where it left.
type handover struct {
	to      *informer
	overlap revision
	changes []change
	cancel  func()
}

func (sub *subscription) beginHandover(to *informer) {
	sub.cancelHandover()
	k, from, overlap := to.kind, sub.source, to.progress
	if from.progress >= overlap {
		sub.switchTo(to, nil)
		return
	}

	h := &handover{to: to, overlap: overlap}
	sub.handover = h
	to.subscriptions.add(sub)
	h.cancel = k.pool.runner.spawn(func(ctx context.Context) {
		err := from.waitForRevision(ctx, overlap)
		k.mu.Lock()
		defer k.mu.Unlock()
		if err != nil && sub.handover == h {
			sub.attach(to)
		}
		k.plan() // ends at one moment all the handovers that can end
	})
}

// switchTo ends a handover. missed has the new source's changes since it began.
func (sub *subscription) switchTo(to *informer, missed []change) {
	receivedUpTo := max(sub.receivedUpTo, sub.source.progress)
	sub.setSource(to)
	sub.receivedUpTo = receivedUpTo
	for _, c := range missed {
		sub.receive(c)
	}
	sub.adoptEntries()
	// A relist of the new source says nothing of an object that only the old one saw.
	sub.selection.namespacesToRecheck[sub.namespace] = struct{}{}
}

func (sub *subscription) cancelHandover() {
	if h := sub.handover; h != nil {
		h.cancel()
		h.to.subscriptions.remove(sub)
		sub.handover = nil
	}
}
