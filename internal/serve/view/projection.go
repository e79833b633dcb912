package view

import (
	"cmp"
	"fmt"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/nodegraph"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	// shareIdleTimeout leaves a list's reader ample time to follow it with a watch.
	shareIdleTimeout = time.Minute
	// graphIdleTimeout is longer, since building the graph decodes every pod.
	graphIdleTimeout = 10 * time.Minute
)

// A projection reads the mirrors and writes the shares. It belongs to one goroutine.
//
// Invariant: a share holds the objects that the graph gives its node, as they were
// at the RV of its source. When an input has a gap, what depends on it is closed.
type projection struct {
	wake   func()
	leases Leases

	graph         *nodegraph.Graph // nil if pods is
	pods, volumes *input           // volumes is nil until a share depends on it
	sources       map[*upstream.Feed]*source
	usedAt        time.Time
}

// A source is the mirror that the shares of one resource and encoding are cut from.
type source struct {
	*input
	kind   nodegraph.Kind
	shares map[string]*nodeShare // by node
}

type nodeShare struct {
	*Share
	usedAt time.Time
}

func newProjection(wake func(), leases Leases) *projection {
	return &projection{wake: wake, leases: leases, sources: map[*upstream.Feed]*source{}}
}

// A shareRequest names a share, and the feeds that were proven fresh for it.
type shareRequest struct {
	node                   string
	kind                   nodegraph.Kind
	objects, pods, volumes *upstream.Feed
}

// useGraph builds the graph if need be, and keeps it from being idle. volumes may be nil.
func (p *projection) useGraph(pods, volumes *upstream.Feed) error {
	p.usedAt = time.Now()
	building := p.pods == nil
	if building {
		p.graph = nodegraph.New()
	}
	err := p.follow(&p.pods, pods, p.applyPod)
	if err == nil && volumes != nil {
		err = p.follow(&p.volumes, volumes, p.applyVolume)
	}
	if building && p.pods != nil {
		p.leases.LoseUnless(p.refers)
	}
	return err
}

func (p *projection) refers(node string, resource schema.GroupResource, namespace, name string) bool {
	wanted := wire.Key(namespace, name)
	for key := range p.graph.Keys(node, Referenced[resource]) {
		if key == wanted {
			return true
		}
	}
	return false
}

// open returns a share, making it and what it depends on if need be.
func (p *projection) open(r shareRequest) (*Holding, error) {
	if err := p.useGraph(r.pods, r.volumes); err != nil {
		return nil, err
	}

	src := p.sources[r.objects]
	if src == nil {
		in, err := newInput(r.objects, r.objects.Mirror.RV(), p.wake)
		if err != nil {
			return nil, err
		}
		src = &source{input: in, kind: r.kind, shares: map[string]*nodeShare{}}
		p.sources[r.objects] = src
	}
	share := src.shares[r.node]
	if share == nil {
		share = &nodeShare{Share: NewShare(r.objects.Resource.Schema)}
		for key := range p.graph.Keys(r.node, r.kind) {
			if err := src.show(share.Share, key); err != nil {
				return nil, mirror.ErrClosed
			}
		}
		src.shares[r.node] = share
	}
	share.usedAt = time.Now()
	return &Holding{Mirror: share.Mirror, BookmarkTemplate: r.objects.BookmarkTemplate, Warnings: r.objects.Warnings, ShareRV: src.rv}, nil
}

// follow makes sure that the graph is fed from f, loading it if it is not fed yet.
func (p *projection) follow(in **input, f *upstream.Feed, apply func(mirror.Event) error) error {
	if *in != nil {
		if (*in).feed != f {
			return mirror.ErrClosed // one of the two is being replaced
		}
		return nil
	}
	state, err := f.Mirror.Snapshot(selector.Everything, mirror.Latest)
	if err != nil {
		return err
	}
	if *in, err = newInput(f, state.RV, p.wake); err != nil {
		return err
	}
	for _, o := range state.List("", 0) {
		if err := apply(mirror.Event{Type: watch.Added, Object: o}); err != nil {
			p.reset(err.Error())
			return apierrors.NewInternalError(err)
		}
	}
	return nil
}

// catchUp applies all that has reached the mirrors. The graph goes first, so that a
// node which has lost an object does not get its next version.
func (p *projection) catchUp() {
	if cmp.Or(p.pods.drain(p.applyPod), p.volumes.drain(p.applyVolume)) != nil {
		p.reset("the pods or volumes that decide it are being read again")
	}
	for _, src := range p.sources {
		if src.drain(func(e mirror.Event) error { return p.applyObject(src, e) }) != nil {
			p.drop(src, "its objects are being read again")
		}
	}
}

func (p *projection) applyPod(e mirror.Event) error {
	if e.Type == watch.Deleted {
		p.applyChanges(p.graph.DeletePod(e.Object.Key))
		return nil
	}
	var pod corev1.Pod
	if err := pod.Unmarshal(wire.ProtobufBody(e.Object)); err != nil {
		return fmt.Errorf("cannot read a pod: %w", err)
	}
	p.applyChanges(p.graph.SetPod(&pod))
	return nil
}

func (p *projection) applyVolume(e mirror.Event) error {
	if e.Type == watch.Deleted {
		p.applyChanges(p.graph.DeleteVolume(e.Object.Name))
		return nil
	}
	var volume corev1.PersistentVolume
	if err := volume.Unmarshal(wire.ProtobufBody(e.Object)); err != nil {
		return fmt.Errorf("cannot read a volume: %w", err)
	}
	p.applyChanges(p.graph.SetVolume(&volume))
	return nil
}

func (p *projection) applyChanges(changes []nodegraph.Change) {
	for _, c := range changes {
		if !c.Visible {
			p.reportLoss(c)
		}
		for _, src := range p.sources {
			share := src.shares[c.Node]
			if share == nil || src.kind != c.Ref.Kind {
				continue
			}
			var err error
			if c.Visible {
				err = src.show(share.Share, c.Ref.Key)
			} else {
				err = share.Remove(c.Ref.Key)
			}
			if err != nil {
				p.drop(src, "its objects are being read again")
			}
		}
	}
}

func (p *projection) reportLoss(c nodegraph.Change) {
	for resource, kind := range Referenced {
		if kind == c.Ref.Kind {
			namespace, name := path.Split(c.Ref.Key)
			p.leases.Lose(c.Node, resource, strings.TrimSuffix(namespace, "/"), name)
		}
	}
}

// show puts an object into a share, if it exists.
func (s *source) show(share *Share, key string) error {
	o, err := s.feed.Mirror.GetAt(key, s.rv)
	if o == nil {
		return err
	}
	return share.Put(o)
}

func (p *projection) applyObject(src *source, e mirror.Event) (err error) {
	for node := range p.graph.Nodes(nodegraph.Ref{Kind: src.kind, Key: e.Object.Key}) {
		switch share := src.shares[node]; {
		case share == nil:
		case e.Type == watch.Deleted:
			err = cmp.Or(err, share.Remove(e.Object.Key))
		default:
			err = cmp.Or(err, share.Put(e.Object))
		}
	}
	return err
}

// drop closes a source's shares, telling their watchers to list again.
func (p *projection) drop(src *source, why string) {
	for _, share := range src.shares {
		share.Mirror.Close(apierrors.NewResourceExpired("kubefan is rebuilding this view: " + why))
	}
	src.close()
	delete(p.sources, src.feed)
}

// reset closes everything.
func (p *projection) reset(why string) {
	for _, src := range p.sources {
		p.drop(src, why)
	}
	p.pods.close()
	p.volumes.close()
	p.graph, p.pods, p.volumes = nil, nil, nil
}

func (p *projection) dropIdle(now time.Time) {
	const why = "nobody was reading it"
	for _, src := range p.sources {
		for node, share := range src.shares {
			if share.Trim(); share.Mirror.Stats().Subscriptions > 0 {
				share.usedAt, p.usedAt = now, now
			} else if now.Sub(share.usedAt) > shareIdleTimeout {
				share.Mirror.Close(apierrors.NewResourceExpired(why))
				delete(src.shares, node)
			}
		}
		if len(src.shares) == 0 {
			p.drop(src, why)
		}
	}
	if now.Sub(p.usedAt) > graphIdleTimeout {
		p.reset(why)
	}
}
