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
	events  []wire.Event
	encoded []byte
	zipped  bytes.Buffer
}

const maxBatchEvents = 256

var batches = sync.Pool{New: func() any { return &batch{events: make([]wire.Event, 0, maxBatchEvents)} }}

func (b *batch) recycle() {
	clear(b.events)
	b.events = b.events[:0]
	if cap(b.encoded) <= 2*reads.BatchSize { // or a small batch would hold what a large object needed
		batches.Put(b)
	}
}

// A pump moves the events of a watch to its client, and counts the memory which that takes.
type pump struct {
	w     *Response
	watch *reads.Watch
	woken wakeup.Signal

	memory    *budget.Claim
	backlog   *budget.Backlog // from when the watch falls behind until it has caught up
	prepaid   int64           // taken for the initial state, until the watch has caught up
	readAhead int64           // what piles up of a forwarded watch that is behind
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
		p.prepaid = stateMemory
		return p, p.memory.Take(p.prepaid)
	}
	return p, nil
}

// run sends events until either end is done. It sends all that are ready together, so a
// writer that is behind needs fewer writes.
func (p *pump) run(ctx context.Context, send func(*batch) error) {
	for {
		b, _ := batches.Get().(*batch)
		var open bool
		b.events, open = p.watch.Next(b.events[:0:maxBatchEvents])
		caughtUp := !reads.IsFullBatch(b.events, maxBatchEvents)
		if len(b.events) > 0 {
			p.w.CountEvents(len(b.events))
			holdEvents(p.backlog, b.events, p.readAhead-p.prepaid)
			open = send(b) == nil && open
		}
		b.recycle()

		if !open {
			return
		}
		if !caughtUp {
			continue
		}
		if p.backlog.Clear(); p.prepaid > 0 {
			p.memory.Give(p.prepaid)
			p.prepaid = 0
		}
		select {
		case <-p.woken:
		case <-ctx.Done():
			return
		}
	}
}
