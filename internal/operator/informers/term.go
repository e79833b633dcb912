package informers

import (
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A Policy says how an informer watches and stores objects. Two terms can share an informer only if
// they point to the same Policy, since functions cannot be compared. The exception is a term in the
// Ownership form, which can use an informer with any policy.
type Policy struct {
	Transform   cache.TransformFunc
	NoBookmarks bool
	// Resync is the period of the handlers that set none of their own. Zero means never.
	Resync time.Duration
	// NoDeepCopy tells a reader that it need not copy the object. The pool only passes it on, with
	// each Item.
	NoDeepCopy bool
}

// A Term describes one list and watch. A selection has the objects that match any of its terms.
type Term struct {
	Filter selector.Filter
	Policy *Policy
}

// Terms has the terms to use if the kind is namespaced, and those to use if it is not. A user gives
// both, because that is unknown until the kind is served.
type Terms struct{ Namespaced, ClusterScoped []Term }

var everything = []Term{{Policy: &Policy{}}}

// Everything selects all the objects of a kind.
var Everything = &Terms{Namespaced: everything, ClusterScoped: everything}
