package view

import (
	"bytes"
	"cmp"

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
}

// NewMembers returns an empty set.
func NewMembers(schema *selector.Schema) *Members {
	m := &Members{Mirror: mirror.New(schema, 1, nil)}
	m.Trim()
	return m
}

// Trim lets go of the changes that have grown old.
func (m *Members) Trim() { m.Mirror.Trim(membersJournalSize) }

// Put adds or replaces an object, unless that very version is there.
func (m *Members) Put(o *wire.Object) error {
	held, err := m.Mirror.Get(o.Key)
	switch {
	case err != nil:
		return err
	case held == nil:
		return m.apply(watch.Added, o)
	case bytes.Equal(held.Raw, o.Raw):
		return nil
	default:
		return m.apply(watch.Modified, o)
	}
}

// Remove takes an object out, if it is there.
func (m *Members) Remove(key string) error {
	held, err := m.Mirror.Get(key)
	if held == nil {
		return err
	}
	return m.apply(watch.Deleted, held)
}

func (m *Members) apply(t watch.EventType, o *wire.Object) error {
	numbered := *o
	numbered.RV = m.Mirror.RV() + 1
	return m.Mirror.Apply(t, &numbered)
}

// Replace makes exactly these objects the members.
func (m *Members) Replace(objects []*wire.Object) error {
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
	return err
}
