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

func (b *binding) beginHandover(to *informer) {
	b.cancelHandover()
	k, from, overlap := to.kind, b.source, to.progress
	if from.progress >= overlap {
		b.switchTo(to, nil)
		return
	}

	h := &handover{to: to, overlap: overlap}
	b.handover = h
	to.bindings.add(b)
	h.cancel = k.pool.runner.spawn(func(ctx context.Context) {
		err := from.reach(ctx, overlap)
		k.mu.Lock()
		defer k.mu.Unlock()
		if err != nil && b.handover == h {
			b.attach(to)
		}
		k.plan() // ends at one moment all the handovers that can end
	})
}

// switchTo ends a handover. missed has the new source's changes since it began.
func (b *binding) switchTo(to *informer, missed []change) {
	heard := max(b.heard, b.source.progress)
	b.setSource(to)
	b.heard = heard
	for _, c := range missed {
		b.receive(c)
	}
	b.adoptEntries()
	// A relist of the new source says nothing of an object that only the old one saw.
	b.selection.unswept[b.namespace] = struct{}{}
}

func (b *binding) cancelHandover() {
	if h := b.handover; h != nil {
		h.cancel()
		h.to.bindings.remove(b)
		b.handover = nil
	}
}
