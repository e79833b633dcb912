package routes

import (
	"bytes"
	"context"
	"sync"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A batch is the memory for one round of sending. An idle watch has none.
type batch struct {
	size    int // how many bytes of objects fill it
	events  []wire.Event
	encoded []byte
	zipped  bytes.Buffer
}

const maxBatchEvents = 256

// Large batches take fewer writes. They are for an initial state, if there is memory to spare.
var batches, largeBatches = newBatchPool(reads.BatchSize), newBatchPool(largeWriteSize)

func newBatchPool(size int) *sync.Pool {
	return &sync.Pool{New: func() any { return &batch{size: size, events: make([]wire.Event, 0, maxBatchEvents)} }}
}

// fill takes the events that are ready, and reports whether those were all.
func (b *batch) fill(watch *reads.Watch) (caughtUp, open bool) {
	for size := 0; size < b.size && len(b.events) < maxBatchEvents; {
		n := len(b.events)
		events, open := watch.Next(b.events[n:n:maxBatchEvents])
		b.events = append(b.events, events...)
		if !open || !reads.IsFullBatch(events, maxBatchEvents-n) {
			return true, open
		}
		for _, e := range events {
			size += len(e.Object)
		}
	}
	return false, true
}

func (b *batch) recycle(pool *sync.Pool) {
	clear(b.events)
	b.events = b.events[:0]
	if cap(b.encoded) <= 2*b.size { // or a small batch would hold what a large object needed
		pool.Put(b)
	}
}

// A pump moves the events of a watch to its client, and counts the memory which that takes.
type pump struct {
	w     *Response
	watch *reads.Watch
	woken wakeup.Signal

	memory         *budget.Claim
	backlog        *budget.Backlog // from when the watch falls behind until it has caught up
	prepaid, spare int64           // taken for the initial state, until the watch has caught up
	readAhead      int64           // what piles up of a forwarded watch that is behind
}

// newPump fails with 429 if there is no memory for sending the initial state. Otherwise the
// pump's backlog must be closed.
func newPump(w *Response, r *reads.Request, answer *reads.Answer, woken wakeup.Signal) (*pump, error) {
	p := &pump{w: w, watch: answer.Watch, woken: woken, memory: r.Memory, backlog: r.Memory.NewBacklog()}
	switch {
	case answer.Forwarded:
		p.readAhead = ReadAheadMemory
		p.memory.Add(RelayMemory)
	case p.watch.HasLargeState():
		if err := p.memory.Take(stateMemory); err != nil {
			return nil, err
		}
		// A compressed state is sent in runs, and leaves the spare memory to those.
		if p.prepaid = stateMemory; !compressesState(r, p.watch) && p.memory.TakeSpare(largeStateMemory) {
			p.spare = largeStateMemory
		}
	}
	return p, nil
}

// run sends events until either end is done. It sends all that are ready together, so a
// writer that is behind needs fewer writes.
func (p *pump) run(ctx context.Context, send func(*batch) error) {
	for {
		pool := batches
		if p.spare > 0 {
			pool = largeBatches
		}
		b, _ := pool.Get().(*batch)
		caughtUp, open := b.fill(p.watch)
		if len(b.events) > 0 {
			p.w.CountEvents(len(b.events))
			holdEvents(p.backlog, b.events, p.readAhead-p.prepaid-p.spare)
			open = send(b) == nil && open
		}
		b.recycle(pool)

		if !open {
			return
		}
		if !caughtUp {
			continue
		}
		if p.backlog.Clear(); p.prepaid > 0 {
			p.memory.Give(p.prepaid)
			p.memory.GiveSpare(p.spare)
			p.prepaid, p.spare = 0, 0
		}
		select {
		case <-p.woken:
		case <-ctx.Done():
			return
		}
	}
}
