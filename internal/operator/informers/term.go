package informers

import (
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A Policy says how objects are held. Terms share an informer only if they share a *Policy,
// or the narrower one is wanted in the Ownership form.
type Policy struct {
	Transform   cache.TransformFunc
	NoBookmarks bool
	// Resync is the period of the handlers that set none of their own. Zero means never.
	Resync time.Duration
	// NoDeepCopy is for readers: it comes back with each Item.
	NoDeepCopy bool
}

// A Term is one list and watch that would give a selection part of its objects.
type Term struct {
	Filter selector.Filter
	Policy *Policy
}

// Terms has a list for each scope that a kind may have, which is unknown until it is served.
type Terms struct{ Namespaced, ClusterScoped []Term }

var everything = []Term{{Policy: &Policy{}}}

// Everything selects all the objects of a kind.
var Everything = &Terms{Namespaced: everything, ClusterScoped: everything}
