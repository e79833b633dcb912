package feed

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

const (
	// ProbeTimeout is the shortest watch on which kube-apiserver sends a bookmark.
	ProbeTimeout = 3 * time.Second
	// proofTimeout leaves room for a probe that began too early to help, and the next.
	proofTimeout = 2 * ProbeTimeout
	// maxBypassing is how many reads at once may be answered elsewhere to avoid a probe.
	maxBypassing = 2
)

// probes counts the readers of one feed that need a probe.
type probes struct {
	mu        sync.Mutex // guards the fields below
	bypassing int        // reads that are being answered elsewhere instead
	waiting   int        // reads that wait for a probe
	// probing ends when the last of them has left, or with ErrUnproven when a probe fails.
	probing context.Context
	stop    context.CancelCauseFunc
	// failing is set from a probe that proved nothing until one succeeds. None does for a
	// resource that the upstream keeps no watch cache of, so readers do not wait meanwhile.
	failing  bool
	retrying bool // whether a probe is under way that nobody waits for
}

// bypass has a read answered elsewhere, as Freshness.Bypass does, if so few readers need a
// probe that one is not worth waiting for. It reports whether the read is being answered elsewhere.
func (p *probes) bypass(elsewhere func(done func()) bool) bool {
	p.mu.Lock()
	few := p.waiting == 0 && p.bypassing < maxBypassing
	if few {
		p.bypassing++
	}
	p.mu.Unlock()
	if !few {
		return false
	}

	done := sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.bypassing--
	})
	if elsewhere(done) {
		return true
	}
	done()
	return false
}

// waitForProbe blocks until the mirror is complete up to rv, which a barrier must have
// reached. All who wait share the same probes.
func (f *Feed) waitForProbe(ctx context.Context, rv uint64) error {
	if f.Mirror.RV() >= rv {
		return nil
	}

	p := &f.probes
	p.mu.Lock()
	if p.failing {
		if !p.retrying {
			p.retrying = true
			go f.retryProbe()
		}
		p.mu.Unlock()
		return ErrUnproven
	}
	if p.waiting++; p.waiting == 1 || p.probing.Err() != nil {
		p.probing, p.stop = context.WithCancelCause(f.ctx)
		go f.keepProbing(p.probing, p.stop)
	}
	probing := p.probing
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.waiting--; p.waiting == 0 {
			p.stop(nil)
		}
	}()

	ctx, cancel := context.WithTimeoutCause(ctx, proofTimeout, ErrUnproven)
	defer cancel()
	defer context.AfterFunc(probing, cancel)()
	since := time.Now()
	err := f.Mirror.WaitFor(ctx, rv)
	failed := errors.Is(context.Cause(ctx), ErrUnproven) || errors.Is(context.Cause(probing), ErrUnproven)
	f.pool.counters.countProofWait(time.Since(since), err != nil && failed)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, mirror.ErrClosed) || f.ctx.Err() != nil:
		return mirror.ErrClosed
	default:
		return ErrUnproven
	}
}

// keepProbing probes until ctx ends, or ends it if a probe proves nothing.
func (f *Feed) keepProbing(ctx context.Context, stop context.CancelCauseFunc) {
	for {
		// A probe whose last event is the latest revision has no bookmark either, and needs none.
		before := f.Mirror.RV()
		if err := f.probe(ctx); err != nil && ctx.Err() == nil && (!errors.Is(err, io.EOF) || f.Mirror.RV() == before) {
			klog.FromContext(ctx).V(2).Info("A probe proved nothing", "err", err)
			f.probes.mu.Lock()
			f.probes.failing = true
			f.probes.mu.Unlock()
			stop(ErrUnproven)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(10 * time.Millisecond): // for the readers that it served to leave
		}
	}
}

// retryProbe finds out whether probes work again.
func (f *Feed) retryProbe() {
	err := f.probe(f.ctx)
	if err != nil {
		f.pause(retryInterval)
	}
	f.probes.mu.Lock()
	defer f.probes.mu.Unlock()
	f.probes.failing, f.probes.retrying = err != nil, false
}

// probe watches from the mirror's RV until a bookmark. That proves that nothing
// changed between the probe's last event and the bookmark, so a mirror that has
// applied the one is complete up to the other. The end of the stream proves nothing.
func (f *Feed) probe(ctx context.Context) error {
	f.pool.counters.probes.Add(1)
	ctx, cancel := context.WithTimeout(ctx, ProbeTimeout+time.Second)
	defer cancel()
	lastChange := f.Mirror.RV()
	metadata := upstream.Selection{Path: f.selection.Path, Format: upstream.MetadataFormat(f.selection.Format.Encoding), Schema: selector.MetadataOnly}
	s, err := f.pool.client.Watch(ctx, metadata, lastChange, ProbeTimeout)
	if err != nil {
		return err
	}
	defer s.Close()

	for {
		event, o, err := s.Next()
		if err != nil {
			return err
		}
		if event.Type != watch.Bookmark {
			lastChange = o.RV
			continue
		}
		if err := f.checkIfRequired(); err != nil {
			return err
		}
		if err := f.Mirror.WaitFor(ctx, lastChange); err != nil {
			return err
		}
		f.Mirror.Advance(o.RV)
		f.noteProof()
		return nil
	}
}
