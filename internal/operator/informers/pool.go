package informers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

// ErrStopped is returned by a selection that has been stopped, or whose pool has stopped.
var ErrStopped = errors.New("the informer has been stopped")

// Options configures a Pool. Only Config is required.
type Options struct {
	Config     *rest.Config
	HTTPClient *http.Client
	// Scheme has the Go types of the Typed form. The default is client-go's.
	Scheme *runtime.Scheme
	// Mapper finds the resource of a kind that the catalog does not know.
	Mapper meta.RESTMapper
	// OnWatchError is told of each list or watch that fails. The default logs it.
	OnWatchError cache.WatchErrorHandlerWithContext
	// NewInformer, if set, makes the client-go informers that list and watch for the pool. Without
	// it the pool uses reflectors directly.
	NewInformer func(cache.ListerWatcher, runtime.Object, time.Duration, cache.Indexers) cache.SharedIndexInformer
}

// A Provider is a cache that lets others, such as the garbage collector, use its pool.
type Provider interface{ InformerPool() *Pool }

// A Pool holds the informers of one cluster. It is safe for concurrent use.
type Pool struct {
	options Options
	clients *clients
	runner  *runner
	highest highestRevision // of all that informers and writes have reported

	catalog       *catalog.Catalog
	catalogIsUsed atomic.Bool

	mu    sync.RWMutex // guards kinds
	kinds map[schema.GroupVersionKind]*kind
}

// New returns a pool. Its informers start with Run.
func New(options Options) (*Pool, error) {
	if options.Scheme == nil {
		options.Scheme = scheme.Scheme
	}
	if options.OnWatchError == nil {
		options.OnWatchError = cache.DefaultWatchErrorHandler
	}
	clients, err := newClients(options)
	if err != nil {
		return nil, err
	}
	served, err := catalog.NewForClient(options.Config, clients.http)
	if err != nil {
		return nil, err
	}
	return &Pool{options: options, clients: clients, runner: newRunner(), catalog: served, kinds: map[schema.GroupVersionKind]*kind{}}, nil
}

// Run runs the informers until ctx ends. It returns once they and their handlers have stopped.
func (p *Pool) Run(ctx context.Context) error { return p.runner.run(ctx) }

// HasStarted reports whether Run has been called.
func (p *Pool) HasStarted() bool { return wakeup.Happened(p.runner.started) }

// Started is closed once Run has been called.
func (p *Pool) Started() <-chan struct{} { return p.runner.started }

// Catalog returns the catalog of the resources that the cluster serves. A catalog watches every
// CustomResourceDefinition, so the pool starts it only at the first call.
func (p *Pool) Catalog() *catalog.Catalog {
	if !p.catalogIsUsed.Swap(true) {
		p.runner.spawn(p.catalog.Run)
	}
	return p.catalog
}

// A Want describes the selection that a user wants.
type Want struct {
	// User names the selection in the pool's status.
	User string
	Kind schema.GroupVersionKind
	Form Form
	// Identity is nil for the pool's own.
	Identity *Identity
	// Terms may be nil if the user does not know them yet. The selection is then empty, and does
	// not sync until SetTerms is called.
	Terms *Terms
}

// Select returns a selection, which keeps its informers running until it is stopped. It does not
// wait for them to sync. If the kind is not served, the selection is empty until it is.
func (p *Pool) Select(want Want) (*Selection, error) {
	if _, err := want.Form.newObject(p.options.Scheme, want.Kind); err != nil {
		return nil, err
	}
	found, err := p.locate(want.Kind)
	if err != nil {
		return nil, fmt.Errorf("finding the resource of %s: %w", want.Kind.Kind, err)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	k := p.kinds[want.Kind]
	if k == nil {
		k = newKind(p, want.Kind, found)
		p.kinds[want.Kind] = k
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	s := newSelection(k, want)
	k.selections[s] = struct{}{}
	s.setTerms(want.Terms)
	return s, nil
}

// Stop ends the selection and its handlers, and stops the informers that no other selection needs.
// It may be called more than once.
func (s *Selection) Stop() {
	k := s.kind
	k.pool.mu.Lock()
	defer k.pool.mu.Unlock()
	k.mu.Lock()
	defer k.mu.Unlock()
	if s.stopped {
		return
	}
	s.stop()
	delete(k.selections, s)
	k.plan()
	if len(k.selections) == 0 {
		k.stop()
		delete(k.pool.kinds, k.gvk)
	}
}
