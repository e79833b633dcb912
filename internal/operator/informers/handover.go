package informers

import "context"

// A handover moves a subscription between two working informers with no change lost or repeated.
//
// The new informer may be ahead of the old one, and switching at once would skip the changes in
// between. So the subscription stays with the old informer, and saves what the new one reports
// meanwhile. Once the old one has reached the revision at which the saving began, the subscription
// switches, and replays the saved changes that it has not had.
type handover struct {
	to      *informer
	overlap revision // the progress of to when the handover began
	changes []change // what to has reported since
	cancel  func()   // stops the goroutine that waits for the old informer
}

// beginHandover starts a handover, or switches at once if the old informer is not behind the new
// one. If the old one cannot be brought up to date, the subscription gives up on the changes in
// between and attaches to the new one.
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
