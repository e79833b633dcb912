package informers

import (
	"context"
	"errors"
	"sync"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

// A runner owns a pool's goroutines. A function that is spawned before run starts when run does,
// and one that is spawned after run has ended never starts.
type runner struct {
	started, ended chan struct{}
	running        sync.WaitGroup

	mu      sync.Mutex // guards the fields below, and the closing of the channels
	ctx     context.Context
	waiting []func()
}

func newRunner() *runner {
	return &runner{started: make(chan struct{}), ended: make(chan struct{})}
}

func (r *runner) run(ctx context.Context) error {
	r.mu.Lock()
	if r.ctx != nil {
		r.mu.Unlock()
		return errors.New("informer already started")
	}
	r.ctx = ctx
	for _, task := range r.waiting {
		r.running.Go(task)
	}
	r.waiting = nil
	close(r.started)
	r.mu.Unlock()

	<-ctx.Done()
	r.mu.Lock()
	close(r.ended)
	r.mu.Unlock()
	r.running.Wait()
	return nil
}

// spawn runs f in a goroutine. Its context ends when stop is called or the runner ends.
func (r *runner) spawn(f func(context.Context)) (stop func()) {
	wanted, stop := context.WithCancel(context.Background())
	task := func() {
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		defer context.AfterFunc(wanted, cancel)()
		if wanted.Err() == nil {
			f(ctx)
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ctx == nil:
		r.waiting = append(r.waiting, task)
	case !wakeup.Happened(r.ended):
		r.running.Go(task)
	}
	return stop
}
