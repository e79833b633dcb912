package collector

import (
	"maps"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// watchedDeletionLifetime is how long the deletion of an object with no dependents is remembered.
// The informer of a dependent may be behind that of its owner.
const watchedDeletionLifetime = time.Minute

// watchedDeletions remembers the objects that an unfiltered watch has reported deleted. A deleted
// CustomResourceDefinition goes right after its last object, and no read can then show that those
// objects are gone. The zero value is ready for use.
type watchedDeletions struct {
	mu    sync.Mutex // guards byUID
	byUID map[types.UID]watchedDeletion
}

type watchedDeletion struct {
	address
	at time.Time
}

// record notes that o was deleted. Built-in resources are left out, since they can always be read.
func (w *watchedDeletions) record(r *catalog.Resource, o metav1.Object) {
	if r.Origin == catalog.BuiltIn {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byUID == nil {
		w.byUID = map[types.UID]watchedDeletion{}
	}
	w.byUID[o.GetUID()] = watchedDeletion{address{r, o.GetNamespace(), o.GetName()}, time.Now()}
}

// forget drops the record of an object that exists again, as it may after etcd is restored.
func (w *watchedDeletions) forget(uid types.UID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.byUID, uid)
}

// find returns the resource in which the owner that ref names was seen to be deleted, or nil. ref
// is one of o's references, and has to be a valid one: an invalid reference proves nothing.
func (w *watchedDeletions) find(o *ownership.Object, ref metav1.OwnerReference) *catalog.Resource {
	w.mu.Lock()
	defer w.mu.Unlock()
	deleted, ok := w.byUID[ref.UID]
	if !ok || deleted.name != ref.Name || deleted.namespace != "" && deleted.namespace != o.Namespace {
		return nil
	}
	r := deleted.resource
	if ownership.OwnerKind(ref).Group != r.Group || ref.Kind != r.Kind && ref.Kind != strings.ToLower(r.Kind) {
		return nil
	}
	return r
}

// prune drops the old records that no object in the graph refers to.
func (w *watchedDeletions) prune(graph *ownership.Graph) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.byUID, func(uid types.UID, deleted watchedDeletion) bool {
		return time.Since(deleted.at) > watchedDeletionLifetime && !graph.HasDependents(uid)
	})
}
