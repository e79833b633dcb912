package view

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/nodegraph"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	// membersIdleTimeout leaves a list's reader ample time to follow it with a watch.
	membersIdleTimeout = time.Minute
	// graphIdleTimeout is longer, since building the graph decodes every pod.
	graphIdleTimeout = 10 * time.Minute
)

// A projection reads the mirrors and writes each node's Members. It belongs to one goroutine.
//
// Invariant: a node's Members are the objects that the graph gives it, as they were at
// the RV of their objectInput. When an input has a gap, what depends on it is closed.
type projection struct {
	wake   func()
	leases Leases

	graph         *nodegraph.Graph // nil if pods is
	pods, volumes *input           // volumes is nil until some Members depend on it
	objectInputs  map[*feed.Feed]*objectInput
	usedAt        time.Time
}

// An objectInput is the mirror that the Members of one resource and encoding are taken from.
type objectInput struct {
	*input
	kind   nodegraph.Kind
	byNode map[string]*nodeMembers
}

type nodeMembers struct {
	*Members
	usedAt time.Time
}

func newProjection(wake func(), leases Leases) *projection {
	return &projection{wake: wake, leases: leases, objectInputs: map[*feed.Feed]*objectInput{}}
}

// A membersRequest names one node's Members, and the feeds that were proven fresh for them.
type membersRequest struct {
	node                   string
	kind                   nodegraph.Kind
	objects, pods, volumes *feed.Feed
	proofs                 struct{ objects, pods, volumes feed.Proof }
}

// errOvertaken says that a mirror has moved on from its proof, to a change that the cluster has
// already undone. The event that undoes it is on its way.
var errOvertaken = errors.New("a mirror has moved on from its proof")

// useGraph builds the graph if need be, and keeps it from being idle. volumes may be nil.
func (p *projection) useGraph(pods, volumes *feed.Feed) error {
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
	kind, referenced := Referenced[resource]
	return referenced && p.graph.Sees(node, nodegraph.Ref{Kind: kind, Key: wire.Key(namespace, name)})
}

// currentAt returns when the graph was last known to be current. That is zero if there is no
// graph, or no watch is keeping it.
func (p *projection) currentAt() time.Time {
	switch {
	case p.pods == nil || !p.pods.feed.IsFollowing() || p.volumes != nil && !p.volumes.feed.IsFollowing():
		return time.Time{}
	case p.volumes != nil && p.volumes.feed.HeardAt().Before(p.pods.feed.HeardAt()):
		return p.volumes.feed.HeardAt()
	default:
		return p.pods.feed.HeardAt()
	}
}

// open returns the state of some Members, making them and what they depend on if need be.
func (p *projection) open(r membersRequest) (MemberState, error) {
	if err := p.useGraph(r.pods, r.volumes); err != nil {
		return MemberState{}, err
	}

	src := p.objectInputs[r.objects]
	if src == nil {
		in, err := newInput(r.objects, r.objects.Mirror.RV(), p.wake)
		if err != nil {
			return MemberState{}, err
		}
		src = &objectInput{input: in, kind: r.kind, byNode: map[string]*nodeMembers{}}
		p.objectInputs[r.objects] = src
	}
	if !r.objects.Holds(r.proofs.objects, src.rv) || !r.pods.Holds(r.proofs.pods, p.pods.rv) || r.volumes != nil && !r.volumes.Holds(r.proofs.volumes, p.volumes.rv) {
		return MemberState{}, errOvertaken
	}
	members := src.byNode[r.node]
	if members == nil {
		members = &nodeMembers{Members: NewMembers(r.objects.Resource.Schema)}
		for key := range p.graph.Keys(r.node, r.kind) {
			if err := src.show(members.Members, key); err != nil {
				return MemberState{}, mirror.ErrClosed
			}
		}
		src.byNode[r.node] = members
	}
	members.usedAt = time.Now()
	members.Advance(members.Mirror.RV(), max(src.rv, r.proofs.objects.RV))
	return MemberState{
		Members: members.Members, Version: members.Version(), Replicated: true,
		BookmarkTemplate: r.objects.BookmarkTemplate, WarningHeaders: r.objects.WarningHeaders,
	}, nil
}

// follow makes sure that the graph is fed from f, loading it if it is not fed yet.
func (p *projection) follow(in **input, f *feed.Feed, apply func(mirror.Event) error) error {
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
	for _, src := range p.objectInputs {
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
		for _, src := range p.objectInputs {
			members := src.byNode[c.Node]
			if members == nil || src.kind != c.Ref.Kind {
				continue
			}
			var err error
			if c.Visible {
				err = src.show(members.Members, c.Ref.Key)
			} else {
				err = members.Remove(c.Ref.Key)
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

// show puts an object among some Members, if it exists.
func (s *objectInput) show(members *Members, key string) error {
	o, err := s.feed.Mirror.GetAt(key, s.rv)
	if o == nil {
		return err
	}
	return members.Put(o)
}

func (p *projection) applyObject(src *objectInput, e mirror.Event) (err error) {
	for node := range p.graph.Nodes(nodegraph.Ref{Kind: src.kind, Key: e.Object.Key}) {
		switch members := src.byNode[node]; {
		case members == nil:
		case e.Type == watch.Deleted:
			err = cmp.Or(err, members.Remove(e.Object.Key))
		default:
			err = cmp.Or(err, members.Put(e.Object))
		}
	}
	return err
}

// drop closes the Members of an input, telling their watchers to list again.
func (p *projection) drop(src *objectInput, why string) {
	for _, members := range src.byNode {
		members.Mirror.Close(apierrors.NewResourceExpired("kubefan is rebuilding this view: " + why))
	}
	src.close()
	delete(p.objectInputs, src.feed)
}

// reset closes everything.
func (p *projection) reset(why string) {
	for _, src := range p.objectInputs {
		p.drop(src, why)
	}
	p.pods.close()
	p.volumes.close()
	p.graph, p.pods, p.volumes = nil, nil, nil
}

func (p *projection) dropIdle(now time.Time) {
	const why = "nobody was reading it"
	for _, src := range p.objectInputs {
		for node, members := range src.byNode {
			if members.Trim(); members.Mirror.Stats().Subscriptions > 0 {
				members.usedAt, p.usedAt = now, now
			} else if now.Sub(members.usedAt) > membersIdleTimeout {
				members.Mirror.Close(apierrors.NewResourceExpired(why))
				delete(src.byNode, node)
			}
		}
		if len(src.byNode) == 0 {
			p.drop(src, why)
		}
	}
	if now.Sub(p.usedAt) > graphIdleTimeout {
		p.reset(why)
	}
}

// measure returns the memory of the graph and the Members, without the objects that they share
// with the mirrors. It first has the Members let go of the old ones that the mirrors have.
func (p *projection) measure() (size int64) {
	const perMembers, perObject, perChange = 2 << 10, 400, 250
	if p.graph != nil {
		size = p.graph.Size()
	}
	for _, src := range p.objectInputs {
		for _, members := range src.byNode {
			members.Mirror.TrimTo(src.feed.Mirror)
			held := members.Mirror.Stats()
			size += int64(perMembers + held.Objects*perObject + held.Changes*perChange)
		}
	}
	return size
}
