package view

import (
	"bytes"
	"cmp"
	"sync"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// membersJournalSize is small because there are Members for every node.
const membersJournalSize = 4 << 20

// Members are the objects of one resource that are in one view. One goroutine at a time
// may write them.
//
// They are kept in a mirror that numbers its changes in the order in which it made them.
// That number is called a position here. The RV of an object in the mirror is its position,
// and only the object's bytes have its true resourceVersion. So Members are selected from,
// listed and watched like any mirror, but a position must never reach a client.
type Members struct {
	Mirror *mirror.Mirror
	lists  recentLists

	mu      sync.Mutex // guards the fields below
	current Version
	listed  bool // whether a Version has ever been taken
}

// A Version is one state of Members, under the resourceVersion that a list of it reports.
//
// That number does not rise when an old object comes in, so it can stand for several
// states. A client that presents it holds one of them, and nothing says which.
type Version struct {
	Position uint64
	// ResourceVersion is at least that of every member.
	ResourceVersion uint64
	// earliest is the first position at which a client can have been told ResourceVersion,
	// in a list or as that of an object. It is zero if none has been.
	earliest uint64
	// ofObject is set if ResourceVersion is also that of an object that has been a member.
	ofObject bool
}

// NewMembers returns an empty set.
func NewMembers(schema *selector.Schema) *Members {
	m := &Members{Mirror: mirror.New(schema, 1, nil), current: Version{Position: 1}}
	m.Trim()
	return m
}

// Trim lets go of the changes that have grown old.
func (m *Members) Trim() { m.Mirror.Trim(membersJournalSize) }

// Version returns the current state, for a client to be told of.
func (m *Members) Version() Version {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listed, m.current.earliest = true, cmp.Or(m.current.earliest, m.current.Position)
	return m.current
}

// Position returns that of the current Version. While a change is being made, Mirror is ahead of it.
func (m *Members) Position() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current.Position
}

// Advance records that the state at a position is also that of the cluster at rv. It has
// no effect if the members have changed since. Any goroutine may call it.
func (m *Members) Advance(position, rv uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if position == m.current.Position && rv > m.current.ResourceVersion {
		m.current = Version{Position: position, ResourceVersion: rv}
	}
}

// Put adds or replaces an object, unless that very version is there.
func (m *Members) Put(o *wire.Object) error {
	held, err := m.Mirror.Get(o.Key)
	switch {
	case err != nil:
		return err
	case held == nil:
		return m.apply(watch.Added, o, o.RV)
	case bytes.Equal(held.Raw, o.Raw):
		return nil
	default:
		return m.apply(watch.Modified, o, o.RV)
	}
}

// Remove takes an object out, if it is there.
func (m *Members) Remove(key string) error {
	held, err := m.Mirror.Get(key)
	if held == nil {
		return err
	}
	return m.apply(watch.Deleted, held, 0)
}

// apply makes a change. rv is the true resourceVersion of an object that it adds or replaces.
func (m *Members) apply(t watch.EventType, o *wire.Object, rv uint64) error {
	numbered := *o
	numbered.RV = m.Mirror.RV() + 1
	if err := m.Mirror.Apply(t, &numbered); err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	v := &m.current
	if v.Position = numbered.RV; rv > v.ResourceVersion {
		v.ResourceVersion, v.earliest = rv, 0
	}
	if rv == v.ResourceVersion {
		if v.ofObject = true; m.listed {
			v.earliest = cmp.Or(v.earliest, v.Position)
		}
	}
	return nil
}

// Replace makes exactly these objects the members, which is the cluster's state at rv.
func (m *Members) Replace(objects []*wire.Object, rv uint64) error {
	wanted := make(map[string]bool, len(objects))
	for _, o := range objects {
		wanted[o.Key] = true
	}
	held, err := m.Mirror.Snapshot(selector.Everything, mirror.Latest)
	if err != nil {
		return err
	}
	for _, o := range held.List("", 0) {
		if !wanted[o.Key] {
			err = cmp.Or(err, m.Remove(o.Key))
		}
	}
	for _, o := range objects {
		err = cmp.Or(err, m.Put(o))
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if rv != m.current.ResourceVersion { // it is lower after a restore of etcd
		m.current = Version{Position: m.current.Position, ResourceVersion: rv}
	}
	return err
}

// IsReused reports whether a client may hold an earlier state under the same resourceVersion.
// The watch that continues a list of this one then repeats the changes since.
func (v Version) IsReused() bool { return v.earliest < v.Position }
