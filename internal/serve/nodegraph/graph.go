// Package nodegraph knows which objects each node refers to, by the edges of
// kube-apiserver's Node authorizer:
//
//	node → pod → secret, config map, service account, resource claim
//	node → pod → persistent volume claim → persistent volume → secret
//
// It holds names, whether or not the objects exist, and does no I/O. A change to a
// pod costs what that pod refers to, however many other pods or nodes share it.
package nodegraph

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A Kind is a kind of object that a node can refer to.
type Kind uint8

// The kinds.
const (
	Secret Kind = iota
	ConfigMap
	PersistentVolumeClaim
	PersistentVolume
	ServiceAccount
	ResourceClaim

	kinds
)

// A Ref names an object.
type Ref struct {
	Kind Kind
	Key  string // as by wire.Key
}

// A Change says that a node has come to see an object, or no longer does. One call
// reports at most one for each node and object.
type Change struct {
	Node    string
	Ref     Ref
	Visible bool
}

// A Graph is not safe for concurrent use, nor may it change during an iteration.
type Graph struct {
	pods     map[string]boundPod // those that are on a node and refer to something
	bindings map[string]*binding // by the name of the volume
	nodes    map[string]*node    // those that see something
	objects  [kinds]map[string]*object

	changes []Change // of the call in progress
}

type boundPod struct {
	node    *node
	objects []*object
}

// A binding is a volume with a claimRef. Whoever sees the claim sees its objects:
// the volume and its secrets.
type binding struct {
	claim   *object
	objects []*object
}

type object struct {
	Ref
	users    int        // the pods and bindings that name it; it is forgotten at 0
	nodes    []*node    // that see it, in no order
	bindings []*binding // of which it is the claim
}

type node struct {
	name string
	pods int
	sees [kinds]map[*object]sight
}

// Invariant: if s is n.sees[o.Kind][o], then s.paths > 0 and o.nodes[s.index] == n.
type sight struct {
	paths int32 // the node's pods, and the bindings of its claims, that lead to the object
	index int32
}

// New returns an empty graph.
func New() *Graph {
	g := &Graph{pods: map[string]boundPod{}, bindings: map[string]*binding{}, nodes: map[string]*node{}}
	for kind := range g.objects {
		g.objects[kind] = map[string]*object{}
	}
	return g
}

// SetPod adds a pod, or replaces the one with its namespace and name.
func (g *Graph) SetPod(pod *corev1.Pod) []Change {
	return g.replacePod(wire.Key(pod.Namespace, pod.Name), pod.Spec.NodeName, podRefs(pod))
}

// DeletePod removes the pod with this key, if there is one.
func (g *Graph) DeletePod(key string) []Change { return g.replacePod(key, "", nil) }

// SetVolume adds a volume, or replaces the one with its name.
func (g *Graph) SetVolume(volume *corev1.PersistentVolume) []Change {
	claim, refs := volumeRefs(volume)
	return g.replaceBinding(volume.Name, claim, refs)
}

// DeleteVolume removes the volume with this name, if there is one.
func (g *Graph) DeleteVolume(name string) []Change { return g.replaceBinding(name, Ref{}, nil) }

// Size estimates the memory of the graph, in bytes.
func (g *Graph) Size() int64 {
	const perEntry = 300
	entries := len(g.pods) + len(g.bindings)
	for _, objects := range g.objects {
		entries += len(objects)
	}
	return int64(entries) * perEntry
}

// Sees reports whether a node sees an object.
func (g *Graph) Sees(node string, ref Ref) bool {
	n := g.nodes[node]
	return n != nil && n.sees[ref.Kind][g.objects[ref.Kind][ref.Key]].paths > 0
}

// Keys yields the keys of the objects of one kind that a node sees, in no order.
func (g *Graph) Keys(node string, kind Kind) iter.Seq[string] {
	return func(yield func(string) bool) {
		if n := g.nodes[node]; n != nil {
			for o := range n.sees[kind] {
				if !yield(o.Key) {
					return
				}
			}
		}
	}
}

// Nodes yields the nodes that see an object, in no order.
func (g *Graph) Nodes(ref Ref) iter.Seq[string] {
	return func(yield func(string) bool) {
		if o := g.objects[ref.Kind][ref.Key]; o != nil {
			for _, n := range o.nodes {
				if !yield(n.name) {
					return
				}
			}
		}
	}
}

// replacePod adds the new paths before it removes the old ones, so that an object
// which stays visible is never seen to go.
func (g *Graph) replacePod(key, nodeName string, refs []Ref) []Change {
	old := g.pods[key]
	if len(refs) == 0 {
		delete(g.pods, key)
	} else {
		n := g.nodes[nodeName]
		if n == nil {
			n = &node{name: nodeName}
			g.nodes[nodeName] = n
		}
		n.pods++
		pod := boundPod{n, g.use(refs...)}
		g.pods[key] = pod
		g.addPaths(n, pod.objects)
	}
	if n := old.node; n != nil {
		g.removePaths(n, old.objects)
		g.release(old.objects...)
		if n.pods--; n.pods == 0 {
			delete(g.nodes, n.name)
		}
	}
	return g.takeChanges()
}

// replaceBinding keeps the same order as replacePod.
func (g *Graph) replaceBinding(volume string, claim Ref, refs []Ref) []Change {
	old := g.bindings[volume]
	if len(refs) == 0 {
		delete(g.bindings, volume)
	} else {
		b := &binding{g.use(claim)[0], g.use(refs...)}
		g.bindings[volume] = b
		b.claim.bindings = append(b.claim.bindings, b)
		for _, n := range b.claim.nodes {
			g.addPaths(n, b.objects)
		}
	}
	if old != nil {
		old.claim.bindings = slices.DeleteFunc(old.claim.bindings, func(b *binding) bool { return b == old })
		for _, n := range old.claim.nodes {
			g.removePaths(n, old.objects)
		}
		g.release(old.objects...)
		g.release(old.claim)
	}
	return g.takeChanges()
}

func (g *Graph) addPaths(n *node, objects []*object) {
	for _, o := range objects {
		if n.sees[o.Kind] == nil {
			n.sees[o.Kind] = map[*object]sight{}
		}
		sees := n.sees[o.Kind]
		if s, seen := sees[o]; seen {
			sees[o] = sight{s.paths + 1, s.index}
			continue
		}
		sees[o] = sight{1, int32(len(o.nodes))}
		o.nodes = append(o.nodes, n)
		g.changes = append(g.changes, Change{n.name, o.Ref, true})
		for _, b := range o.bindings {
			g.addPaths(n, b.objects)
		}
	}
}

func (g *Graph) removePaths(n *node, objects []*object) {
	for _, o := range objects {
		sees := n.sees[o.Kind]
		s := sees[o]
		if s.paths > 1 {
			sees[o] = sight{s.paths - 1, s.index}
			continue
		}
		// The last of the object's nodes takes this one's place.
		end := len(o.nodes) - 1
		last := o.nodes[end]
		last.sees[o.Kind][o] = sight{last.sees[o.Kind][o].paths, s.index}
		o.nodes[s.index] = last
		o.nodes = slices.Delete(o.nodes, end, end+1)
		delete(sees, o)

		g.changes = append(g.changes, Change{n.name, o.Ref, false})
		for _, b := range o.bindings {
			g.removePaths(n, b.objects)
		}
	}
}

// use returns the objects that refs name, each of which must be released.
func (g *Graph) use(refs ...Ref) []*object {
	objects := make([]*object, len(refs))
	for i, ref := range refs {
		o := g.objects[ref.Kind][ref.Key]
		if o == nil {
			o = &object{Ref: ref}
			g.objects[ref.Kind][ref.Key] = o
		}
		o.users++
		objects[i] = o
	}
	return objects
}

func (g *Graph) release(objects ...*object) {
	for _, o := range objects {
		if o.users--; o.users == 0 {
			delete(g.objects[o.Kind], o.Key)
		}
	}
}

func (g *Graph) takeChanges() (changes []Change) {
	changes, g.changes = g.changes, nil
	return changes
}
