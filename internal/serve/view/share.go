// Package view holds each node's share of the cluster.
//
// A node's Pods and its Node are ordinary selections of their mirrors. Which
// Secrets, ConfigMaps and so on it sees is decided by the reference graph, so an
// old object can become visible at any time, and a resourceVersion says nothing
// about what a client holds. Those resources are kept in Shares.
package view

import (
	"bytes"
	"cmp"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/nodegraph"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// The narrowed resources that are selected by a field.
var (
	Pods  = schema.GroupResource{Resource: "pods"}
	Nodes = schema.GroupResource{Resource: "nodes"}
)

// Referenced holds the narrowed resources that the graph decides.
var Referenced = map[schema.GroupResource]nodegraph.Kind{
	{Resource: "secrets"}:                                  nodegraph.Secret,
	{Resource: "configmaps"}:                               nodegraph.ConfigMap,
	{Resource: "persistentvolumeclaims"}:                   nodegraph.PersistentVolumeClaim,
	{Resource: "persistentvolumes"}:                        nodegraph.PersistentVolume,
	{Resource: "serviceaccounts"}:                          nodegraph.ServiceAccount,
	{Group: "resource.k8s.io", Resource: "resourceclaims"}: nodegraph.ResourceClaim,
}

// Narrows reports whether a view holds only part of a resource.
func Narrows(resource schema.GroupResource) bool {
	_, referenced := Referenced[resource]
	return referenced || resource == Pods || resource == Nodes
}

// A Holding is where the objects for one read are.
type Holding struct {
	Mirror           *mirror.Mirror
	BookmarkTemplate []byte
	Warnings         []string
	// Feed can prove Mirror fresh. It is nil if Mirror is as fresh as it can be made.
	Feed *upstream.Feed
	// ShareRV is zero unless Mirror is that of a Share. It is then the
	// resourceVersion to report for its state.
	ShareRV uint64
}

// Whole returns the holding of all that a feed mirrors.
func Whole(f *upstream.Feed) *Holding {
	return &Holding{Mirror: f.Mirror, BookmarkTemplate: f.BookmarkTemplate, Warnings: f.Warnings, Feed: f}
}

// shareJournalSize is small because there is a share for every node.
const shareJournalSize = 4 << 20

// A Share is one node's objects of one resource. One goroutine at a time may write it.
//
// It is a mirror that numbers its changes in the order in which it made them. The
// RV of an object in it is that number, and only the object's bytes have its true
// resourceVersion. So it is selected from, listed and watched like any mirror, but
// its revisions must never reach a client.
type Share struct {
	Mirror *mirror.Mirror
}

// NewShare returns an empty share.
func NewShare(schema *selector.Schema) *Share {
	s := &Share{Mirror: mirror.New(schema, 1, nil)}
	s.Trim()
	return s
}

// Trim lets go of the changes that have grown old.
func (s *Share) Trim() { s.Mirror.Trim(shareJournalSize) }

// Put adds or replaces an object, unless the share has that very version.
func (s *Share) Put(o *wire.Object) error {
	held, err := s.Mirror.Get(o.Key)
	switch {
	case err != nil:
		return err
	case held == nil:
		return s.apply(watch.Added, o)
	case bytes.Equal(held.Raw, o.Raw):
		return nil
	default:
		return s.apply(watch.Modified, o)
	}
}

// Remove takes an object out, if the share has it.
func (s *Share) Remove(key string) error {
	held, err := s.Mirror.Get(key)
	if held == nil {
		return err
	}
	return s.apply(watch.Deleted, held)
}

func (s *Share) apply(t watch.EventType, o *wire.Object) error {
	numbered := *o
	numbered.RV = s.Mirror.RV() + 1
	return s.Mirror.Apply(t, &numbered)
}

// Replace makes the share hold exactly these objects.
func (s *Share) Replace(objects []*wire.Object) error {
	wanted := make(map[string]bool, len(objects))
	for _, o := range objects {
		wanted[o.Key] = true
	}
	held, err := s.Mirror.Snapshot(selector.Everything, mirror.Latest)
	if err != nil {
		return err
	}
	for _, o := range held.List("", 0) {
		if !wanted[o.Key] {
			err = cmp.Or(err, s.Remove(o.Key))
		}
	}
	for _, o := range objects {
		err = cmp.Or(err, s.Put(o))
	}
	return err
}
