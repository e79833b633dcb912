package feed

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A Presence says whether an object exists.
type Presence int

// What can be known of an object.
const (
	Unknown Presence = iota // its resource is not being watched at the moment
	Present                 // it exists with that UID
	Absent                  // it is gone, is being deleted, or has another UID
)

// Presence says, from memory, whether an object of a built-in resource exists with this UID.
// It uses the resource's protobuf mirror if one is running. Otherwise it starts a mirror of
// the UIDs alone, and answers Unknown until that is filled.
func (p *Pool) Presence(resource schema.GroupVersionResource, namespace, name string, uid types.UID) Presence {
	r := p.catalog.Lookup(resource)
	if r == nil {
		return Unknown
	}
	f := p.peek(feedKey{resource: r, encoding: wire.Protobuf})
	if f == nil || f.ctx.Err() != nil {
		f = p.use(feedKey{resource: r, encoding: wire.Protobuf, uidsOnly: true})
	}
	if f == nil || !f.IsFollowing() {
		return Unknown
	}
	switch o, err := f.Mirror.Get(wire.Key(namespace, name)); {
	case err != nil:
		return Unknown
	case o == nil || wire.ProtobufUID(o) != uid || wire.ProtobufTerminating(o):
		return Absent
	default:
		return Present
	}
}
