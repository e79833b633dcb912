package upstream

import (
	"context"
	"errors"
	"io"
	"net/url"
	"strconv"
	"sync"
	"time"

	metadatascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	apiserverstorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A read is fresh if the mirror is complete up to the revision that the cluster
// was at when the read arrived. The proof has two steps. A barrier learns that
// revision. Then, since a quiet resource has no event to show that the mirror has
// reached it, a probe asks for a bookmark on a second watch.

const (
	// ProbeTimeout is the shortest watch on which kube-apiserver sends a bookmark.
	ProbeTimeout = 3 * time.Second
	// InFlightWait is how long a read waits for an event that may be on its way. One
	// that follows a write to the same resource usually needs no more.
	InFlightWait = 10 * time.Millisecond
	// proofTimeout leaves room for a probe that began too early to help, and the next.
	proofTimeout = 2 * ProbeTimeout
	// futureTimeout is how long kube-apiserver waits for a revision that does not exist yet.
	futureTimeout = 3 * time.Second
	// maxLoneReaders is how many reads at once may go upstream to avoid a probe.
	maxLoneReaders = 2
)

// ErrUnproven says that the upstream is there but gave no proof in time.
var ErrUnproven = errors.New("the mirror could not be proven fresh")

// proof is the state that the readers of one feed share.
type proof struct {
	mu sync.Mutex // guards the fields below

	barrierRunning bool
	lastBarrier    *barrier // of use to the readers that arrived before it was sent
	nextBarrier    *barrier // not yet sent, so whoever arrives may still join it

	lone       int                // reads being answered from the upstream
	waiting    int                // reads that wait for a probe
	stopProbes context.CancelFunc // set while waiting > 0
}

type barrier struct {
	sent time.Time
	done chan struct{} // closed once rv or err is set
	rv   uint64
	err  error
}

// Current returns a revision that includes every write which had finished at the
// given time.
func (f *Feed) Current(ctx context.Context, at time.Time) (uint64, error) {
	if !at.After(f.started) {
		return f.Mirror.RV(), nil
	}

	b := f.barrierAfter(at)
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	select {
	case <-b.done:
		return b.rv, b.err
	case <-ctx.Done():
		return 0, Unavailable(ctx.Err())
	}
}

func (f *Feed) barrierAfter(at time.Time) *barrier {
	p := &f.proof
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lastBarrier != nil && p.lastBarrier.sent.After(at) {
		return p.lastBarrier
	}
	if p.nextBarrier == nil {
		p.nextBarrier = &barrier{done: make(chan struct{})}
	}
	if !p.barrierRunning {
		p.barrierRunning = true
		go f.runBarriers()
	}
	return p.nextBarrier
}

// runBarriers sends one barrier after another for as long as readers join them.
func (f *Feed) runBarriers() {
	p := &f.proof
	for {
		p.mu.Lock()
		b := p.nextBarrier
		if p.nextBarrier, p.barrierRunning = nil, b != nil; b != nil {
			p.lastBarrier, b.sent = b, time.Now()
		}
		p.mu.Unlock()
		if b == nil {
			return
		}
		// After a restore, the same revision may stand for another state.
		if b.err = f.dispelDoubt(); b.err == nil {
			b.rv, b.err = f.barrier()
		}
		if b.err != nil {
			if f.stopIfRefused(b.err) || f.ctx.Err() != nil {
				b.err = mirror.ErrClosed
			} else {
				b.err = Unavailable(b.err)
			}
		}
		close(b.done)
	}
}

// barrier makes a consistent list for one name. That costs the upstream a point
// read, and pushes its watch cache up to the revision that it returns.
func (f *Feed) barrier() (uint64, error) {
	if err := f.pool.client.Away(); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(f.ctx, RequestTimeout)
	defer cancel()
	var namespace string
	if f.Resource.Namespaced {
		namespace = metav1.NamespaceDefault // without one, the upstream would scan
	}

	f.pool.counters.barriers.Add(1)
	had := f.Mirror.RV()
	list, err := f.listMetadata(ctx, namespace, url.Values{"fieldSelector": {"metadata.name=kubefan-barrier"}})
	if f.pool.client.Observe(err); err != nil {
		return 0, err
	}
	rv, err := strconv.ParseUint(list.ResourceVersion, 10, 64)
	if err == nil && rv < had {
		return 0, f.diverged("the upstream's revision has gone back, as after a restore of etcd")
	}
	if err == nil && rv <= f.Mirror.RV() {
		f.noteProof()
	}
	return rv, err
}

// metadataFormat keeps the feed's encoding so that, if the upstream is a gateway,
// it answers from the mirror that it already has for this feed.
func (f *Feed) metadataFormat() wire.Format {
	return wire.Format{Encoding: f.Format.Encoding, Metadata: metav1.SchemeGroupVersion.Version}
}

func (f *Feed) listMetadata(ctx context.Context, namespace string, query url.Values) (*metav1.PartialObjectMetadataList, error) {
	resp, err := f.pool.client.get(ctx, f.Resource.Path(namespace), query, f.metadataFormat().Accept(true))
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	list := &metav1.PartialObjectMetadataList{}
	return list, runtime.DecodeInto(metadatascheme.Codecs.UniversalDeserializer(), body, list)
}

// AwaitRevision returns once the cluster has reached rv. If it does not get there
// in a few seconds, the error is kube-apiserver's 504.
func (f *Feed) AwaitRevision(ctx context.Context, rv uint64) error {
	for deadline := time.Now().Add(futureTimeout); f.Mirror.RV() < rv; {
		current, err := f.Current(ctx, time.Now())
		if err != nil || current >= rv {
			return err
		}
		if time.Now().After(deadline) {
			return apiserverstorage.NewTooLargeResourceVersionError(rv, current, 1)
		}
		f.Reaches(ctx, rv, retryInterval)
	}
	return nil
}

// Reaches reports whether the mirror is complete up to rv, or gets there within d.
func (f *Feed) Reaches(ctx context.Context, rv uint64, d time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	return f.Mirror.WaitFor(ctx, rv) == nil
}

// Lone reports whether so few readers need a proof that one more may be answered
// from the upstream, sparing it the wait for a probe. If so, the caller must call
// done when it has been.
func (f *Feed) Lone() (done func(), ok bool) {
	p := &f.proof
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting > 0 || p.lone == maxLoneReaders {
		return nil, false
	}
	p.lone++
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.lone--
	}), true
}

// Prove blocks until the mirror is complete up to rv, which a barrier must have
// reached. All who wait share the same probes.
func (f *Feed) Prove(ctx context.Context, rv uint64) error {
	if f.Mirror.RV() >= rv {
		return nil
	}

	p := &f.proof
	p.mu.Lock()
	if p.waiting++; p.waiting == 1 {
		var probes context.Context
		probes, p.stopProbes = context.WithCancel(f.ctx)
		go f.keepProbing(probes)
	}
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.waiting--; p.waiting == 0 {
			p.stopProbes()
		}
	}()

	ctx, cancel := context.WithTimeoutCause(ctx, proofTimeout, ErrUnproven)
	defer cancel()
	since := time.Now()
	err := f.Mirror.WaitFor(ctx, rv)
	f.pool.counters.countProofWait(time.Since(since), err != nil && errors.Is(context.Cause(ctx), ErrUnproven))
	if err != nil && !errors.Is(err, mirror.ErrClosed) {
		return ErrUnproven
	}
	return err
}

// Freshen blocks until the mirror reflects every write that had finished at the given
// time. It fails with mirror.ErrClosed or with a status.
func (f *Feed) Freshen(ctx context.Context, at time.Time) error {
	rv, err := f.Current(ctx, at)
	if err == nil && !f.Reaches(ctx, rv, InFlightWait) {
		err = f.Prove(ctx, rv)
	}
	if errors.Is(err, ErrUnproven) {
		return Unavailable(err)
	}
	return err
}

func (f *Feed) keepProbing(ctx context.Context) {
	for {
		// After a success the readers that it served need a moment to leave.
		pause := 10 * time.Millisecond
		if err := f.probe(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).V(2).Info("A probe proved nothing", "err", err)
			pause = retryInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// probe watches from the mirror's RV until a bookmark. That proves that nothing
// changed between the probe's last event and the bookmark, so a mirror that has
// applied the one is complete up to the other. The end of the stream proves nothing.
func (f *Feed) probe(ctx context.Context) error {
	f.pool.counters.probes.Add(1)
	lastChange := f.Mirror.RV()
	query := resumeFrom(lastChange)
	query.Set("timeoutSeconds", strconv.Itoa(int(ProbeTimeout.Seconds())))
	s, err := f.watch(ctx, f.metadataFormat(), query)
	if err != nil {
		return err
	}
	defer s.close()

	for {
		event, o, err := s.next(selector.MetadataOnly)
		if err != nil {
			return err
		}
		if event.Type != watch.Bookmark {
			lastChange = o.RV
			continue
		}
		if err := f.dispelDoubt(); err != nil {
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
