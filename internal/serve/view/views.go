package view

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/nodegraph"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// CauseNotMirrored tells the 503 of a view that the gateway may not have from that of an outage.
const CauseNotMirrored metav1.CauseType = "NotMirrored"

// Views are the gateway's views of every node. Nothing is kept until it is needed.
type Views struct {
	pool    *upstream.Pool
	catalog *catalog.Catalog
	leases  Leases
	// Only Run touches the projection. Others send it work.
	work  chan func(*projection)
	woken wakeup.Signal
}

// Leases are the permissions that may rest on the graph. Their methods must not block.
type Leases interface {
	// Lose says that nothing on a node refers to an object any longer.
	Lose(node string, resource schema.GroupResource, namespace, name string)
	// LoseUnless says that the graph has been built anew, and so has missed losses.
	// refers may be used until it returns.
	LoseUnless(refers func(node string, resource schema.GroupResource, namespace, name string) bool)
}

// New returns views of the pool's mirrors. They must Run to be read.
func New(pool *upstream.Pool, resources *catalog.Catalog, leases Leases) *Views {
	return &Views{pool: pool, catalog: resources, leases: leases, work: make(chan func(*projection)), woken: wakeup.New()}
}

// Run keeps the graph and the shares current until ctx ends.
func (v *Views) Run(ctx context.Context) {
	p := newProjection(v.woken.Raise, v.leases)
	defer p.reset("the gateway is stopping")
	ticker := time.NewTicker(shareIdleTimeout / 2)
	defer ticker.Stop()
	for {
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
		}
	}
}

// Open returns where a node's objects of a narrowed resource are. For Pods and Nodes
// that is the whole mirror, which the reader must narrow. A share reflects every
// write that had finished at the given time, to any resource that decides it.
//
// Open fails with mirror.ErrClosed if it is worth calling again, or with a status.
func (v *Views) Open(ctx context.Context, node string, r *catalog.Resource, encoding wire.Encoding, at time.Time) (*Holding, error) {
	kind, referenced := Referenced[r.GroupResource()]
	if !referenced {
		f, err := v.feed(ctx, r, encoding)
		if err != nil {
			return nil, err
		}
		return Whole(f), nil
	}

	wanted := shareRequest{node: node, kind: kind}
	proofs, proving := errgroup.WithContext(ctx)
	prove := func(into **upstream.Feed, r *catalog.Resource, encoding wire.Encoding) {
		proofs.Go(func() (err error) {
			if *into, err = v.feed(proving, r, encoding); err != nil {
				return err
			}
			return (*into).Freshen(proving, at)
		})
	}
	prove(&wanted.objects, r, encoding)
	prove(&wanted.pods, v.core("pods"), wire.Protobuf)
	if kind == nodegraph.Secret || kind == nodegraph.PersistentVolume {
		prove(&wanted.volumes, v.core("persistentvolumes"), wire.Protobuf)
	}
	err := proofs.Wait()
	if err != nil {
		return nil, err
	}

	var holding *Holding
	done := make(chan struct{})
	select {
	case v.work <- func(p *projection) {
		defer close(done)
		holding, err = p.open(wanted)
	}:
		<-done
		return holding, err
	case <-ctx.Done():
		return nil, upstream.Unavailable(ctx.Err())
	}
}

// KeepGraph has the graph kept for a while, and so losses reported, although no view
// may be read. It does what the gateway's grants allow.
func (v *Views) KeepGraph(ctx context.Context) {
	pods, err := v.feed(ctx, v.core("pods"), wire.Protobuf)
	if err != nil {
		return
	}
	volumes, _ := v.feed(ctx, v.core("persistentvolumes"), wire.Protobuf)
	select {
	case v.work <- func(p *projection) { _ = p.useGraph(pods, volumes) }:
	case <-ctx.Done():
	}
}

func (v *Views) core(resource string) *catalog.Resource {
	return v.catalog.Lookup(corev1.SchemeGroupVersion.WithResource(resource))
}

func (v *Views) feed(ctx context.Context, r *catalog.Resource, encoding wire.Encoding) (*upstream.Feed, error) {
	if r == nil {
		return nil, upstream.Unavailable(errors.New("its discovery lacks the core resources"))
	}
	f, err := v.pool.Open(ctx, r, encoding)
	if refusal, ok := errors.AsType[*upstream.NotMirroredError](err); ok {
		failure := apierrors.NewServiceUnavailable(fmt.Sprintf(
			"this view needs a mirror of %[1]s, and so needs kubefan to be granted list and watch on %[1]s cluster-wide: %s", r.GroupResource(), refusal.Reason))
		failure.ErrStatus.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: CauseNotMirrored}}}
		return nil, failure
	}
	return f, err
}
