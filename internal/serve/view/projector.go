package view

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/nodegraph"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A Projector works out the objects of every node's view from the gateway's mirrors.
// Nothing is kept until it is needed.
type Projector struct {
	pool    *feed.Pool
	catalog *catalog.Catalog
	leases  Leases
	// Only Run touches the projection. Others send it work.
	work  chan func(*projection)
	woken wakeup.Signal
	size  atomic.Int64 // as last measured
}

// Leases are the permissions of nodes, which the Node authorizer grants for the same
// references as are in the graph. Their methods must not block.
type Leases interface {
	// Lose says that nothing on a node refers to an object any longer.
	Lose(node string, resource schema.GroupResource, namespace, name string)
	// LoseUnless says that the graph has been built anew, and so has missed losses.
	// refers may be used until it returns.
	LoseUnless(refers func(node string, resource schema.GroupResource, namespace, name string) bool)
}

// NewProjector returns a projector of the pool's mirrors. It must Run to be read.
func NewProjector(pool *feed.Pool, resources *catalog.Catalog, leases Leases) *Projector {
	return &Projector{pool: pool, catalog: resources, leases: leases, work: make(chan func(*projection)), woken: wakeup.New()}
}

// Run keeps the graph and the Members current until ctx ends.
func (v *Projector) Run(ctx context.Context) {
	p := newProjection(v.woken.Raise, v.leases)
	defer p.reset("the gateway is stopping")
	ticker := time.NewTicker(membersIdleTimeout / 2)
	defer ticker.Stop()
	for measure := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-v.woken:
			p.catchUp()
		case work := <-v.work:
			p.catchUp()
			work(p)
		case now := <-ticker.C:
			p.dropIdle(now)
		case <-measure:
			v.size.Store(p.measure())
		}
	}
}

// Memory estimates what the views take beside the mirrors, in bytes.
func (v *Projector) Memory() int64 { return v.size.Load() }

// Source is as in NodeObjects. For Pods and Nodes it is the whole feed.
func (v *Projector) Source(ctx context.Context, node string, read Read) (feed.Source, error) {
	if _, referenced := Referenced[read.Resource.GroupResource()]; referenced {
		return NewMemberSource(read, func(ctx context.Context, want feed.Freshness) (MemberState, error) {
			return v.members(ctx, node, read, want)
		})
	}
	f, err := openFeed(ctx, v.pool, read.Resource, read.Encoding)
	if err != nil {
		return nil, err
	}
	return f.ForRead(), nil
}

// Tables is as in NodeObjects.
func (*Projector) Tables(_ string, resource schema.GroupResource) Tables {
	_, referenced := Referenced[resource]
	return Tables{ByName: referenced}
}

// members returns a state that reflects every write that had finished when a read arrived, to any
// resource that decides what it selects. A read gets that whatever resourceVersion it asks for,
// since none can name a state of three mirrors.
func (v *Projector) members(ctx context.Context, node string, read Read, want feed.Freshness) (state MemberState, err error) {
	wanted := membersRequest{node: node, kind: Referenced[read.Resource.GroupResource()]}
	onNode, err := selector.New(selector.BuiltIn(Pods), metav1.NamespaceAll, nil, NodeField(Pods, node))
	if err != nil {
		return state, err
	}
	proofs, proving := errgroup.WithContext(ctx)
	prove := func(into **feed.Feed, proof *feed.Proof, r *catalog.Resource, encoding wire.Encoding, s *selector.Selector, oneOfMany bool) {
		proofs.Go(func() (err error) {
			if *into, err = openFeed(proving, v.pool, r, encoding); err == nil {
				*proof, err = (*into).Prove(proving, feed.Freshness{
					Match: feed.Current, Arrived: want.Arrived, Selector: s, OneOfMany: oneOfMany, OpensWatch: want.OpensWatch,
				})
			}
			return err
		})
	}
	prove(&wanted.objects, &wanted.proofs.objects, read.Resource, read.Encoding, want.Selector, want.OneOfMany)
	prove(&wanted.pods, &wanted.proofs.pods, v.core("pods"), wire.Protobuf, onNode, false)
	if wanted.kind == nodegraph.Secret || wanted.kind == nodegraph.PersistentVolume {
		prove(&wanted.volumes, &wanted.proofs.volumes, v.core("persistentvolumes"), wire.Protobuf, nil, false)
	}
	if err := proofs.Wait(); err != nil {
		return state, err
	}

	for deadline := time.Now().Add(feed.FutureTimeout); time.Now().Before(deadline); time.Sleep(overtakenPause) {
		if ended := v.do(ctx, func(p *projection) { state, err = p.open(wanted) }); ended != nil {
			return state, upstream.Unavailable(ended)
		} else if !errors.Is(err, errOvertaken) {
			return state, err
		}
	}
	return state, feed.ErrUnproven
}

// overtakenPause is how long a read waits after errOvertaken before it looks again.
const overtakenPause = 10 * time.Millisecond

// do has Run call work, once all that has reached the mirrors is applied. It fails only if ctx
// ends before work has begun.
func (v *Projector) do(ctx context.Context, work func(*projection)) error {
	done := make(chan struct{})
	select {
	case v.work <- func(p *projection) {
		defer close(done)
		work(p)
	}:
		<-done
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// KeepGraph has the graph kept for a while, and so losses reported, although no view
// may be read. It does what the gateway's grants allow.
func (v *Projector) KeepGraph(ctx context.Context) {
	pods, err := openFeed(ctx, v.pool, v.core("pods"), wire.Protobuf)
	if err != nil {
		return
	}
	volumes, _ := openFeed(ctx, v.pool, v.core("persistentvolumes"), wire.Protobuf)
	_ = v.do(ctx, func(p *projection) { _ = p.useGraph(pods, volumes) })
}

// Refers is as in access.Graph. It does not wait for a graph that is being built.
func (v *Projector) Refers(ctx context.Context, node string, resource schema.GroupResource, namespace, name string) (asOf time.Time, refers bool) {
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	_ = v.do(ctx, func(p *projection) {
		asOf = p.currentAt()
		refers = !asOf.IsZero() && p.refers(node, resource, namespace, name)
	})
	return asOf, refers
}

func (v *Projector) core(resource string) *catalog.Resource {
	return v.catalog.Lookup(corev1.SchemeGroupVersion.WithResource(resource))
}
