package cache

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// ScopeOptions configures a Scope. Only Name is required.
type ScopeOptions struct {
	// Name identifies the scope in errors, in metrics and in [Informers].
	Name string

	// Namespaces are the only ones that the scope watches and reads. nil means all. An empty list
	// means none until AddNamespaces is called. Cluster-scoped kinds are not affected.
	Namespaces []string
	// NamespaceSelector, in place of Namespaces, makes the scope follow the namespaces that have
	// these labels. It needs permission to list and watch namespaces.
	NamespaceSelector labels.Selector

	// OffboardingTimeout is how long a namespace may stay after it has been removed or has lost its
	// labels, so that controllers can clean up there: see [Scope.IsLeaving]. With zero it goes at once.
	OffboardingTimeout time.Duration

	// Config has the credentials for the scope's watches, reads and writes. Its Host must be the
	// manager's. nil means the manager's credentials. The scope shares an informer of another identity
	// only while the cluster allows it the list and watch that it would otherwise make.
	Config *rest.Config
	// Impersonate makes the scope act as another user, by way of Config or the manager's credentials.
	Impersonate *rest.ImpersonationConfig

	// Reads has the kinds that the scope may read from the server although it does not watch them.
	Reads []client.Object
	// FailUncoveredReads makes any other read that the watches do not cover fail with a
	// [NotCoveredError], where it would go to the server.
	FailUncoveredReads bool
}

// A Scope is a manager with its own watches, namespaces, indexes, client and sync state.
// It shares informers with its manager's other scopes. Any controller can be set up with
// it, as with the manager itself.
//
// It may read the kinds that it watches or lists in Reads, in its own namespaces. Only
// the cluster restricts its writes.
type Scope struct {
	manager.Manager
	cache      *scopedCache
	config     *rest.Config
	httpClient *http.Client
	client     client.Client
	apiReader  client.Reader
}

func (o ScopeOptions) check() error {
	switch {
	case o.Name == "":
		return errors.New("a scope needs a Name")
	case o.Namespaces != nil && o.NamespaceSelector != nil:
		return fmt.Errorf("scope %q has both Namespaces and a NamespaceSelector", o.Name)
	case o.Impersonate != nil && o.Impersonate.UserName == "":
		return fmt.Errorf("scope %q has Impersonate with no UserName", o.Name)
	}
	return nil
}

// NewScope returns a scope of a manager whose cache was made by [New].
func NewScope(mgr manager.Manager, options ScopeOptions) (*Scope, error) {
	parent := unwrap(mgr.GetCache())
	switch {
	case parent == nil:
		return nil, errForeignCache
	case !parent.isManager:
		return nil, fmt.Errorf("scopes do not nest: pass the manager of scope %q", parent.name)
	}
	if err := options.check(); err != nil {
		return nil, err
	}

	sc := newScopedCache(parent.core, options.Name, parent.live)
	s := &Scope{Manager: mgr, cache: sc, config: mgr.GetConfig(), httpClient: mgr.GetHTTPClient(), client: mgr.GetClient(), apiReader: mgr.GetAPIReader()}
	if options.Config != nil || options.Impersonate != nil {
		if err := s.takeIdentity(options); err != nil {
			return nil, fmt.Errorf("scope %q: %w", options.Name, err)
		}
	}
	sc.offboardingTimeout = options.OffboardingTimeout
	sc.failUncovered, sc.serverReadKinds = options.FailUncoveredReads, sets.New[schema.GroupKind]()
	for _, object := range options.Reads {
		typ, err := sc.objectTypeOf(object)
		if err != nil {
			return nil, err
		}
		sc.serverReadKinds.Insert(typ.gvk.GroupKind())
	}
	if options.NamespaceSelector != nil {
		if err := sc.followNamespaces(options.NamespaceSelector); err != nil {
			return nil, err
		}
	} else {
		if options.Namespaces != nil {
			named, err := parseNamespaces(options.Namespaces)
			if err != nil {
				return nil, err
			}
			sc.namespaces = namespaces(named)
		}
		close(sc.namespacesKnown)
	}

	s.apiReader = scopedReader{sc, s.apiReader}
	s.client = newScopedClient(s.client, sc, s.apiReader)
	return s, nil
}

var errForeignCache = errors.New("the cache was not made by kubefan's cache.New: set that as the manager's NewCache")

// Watch makes the scope cache the objects of a kind that a filter selects, in the Go representation
// of object. It does not wait for them. A kind that is not served yet is empty until it is.
//
// If you call it before setting up a controller that knows nothing of scopes, that controller's own
// watches of the kind get the same filter.
func (s *Scope) Watch(object client.Object, filter Filter) (*Watch, error) {
	typ, err := s.cache.objectTypeOf(object)
	if err != nil {
		return nil, err
	}
	w, err := s.cache.newWatch(typ, filter)
	if err != nil {
		return nil, err
	}
	w.example = object
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	if err := s.cache.add(w); err != nil {
		return nil, err
	}
	return w, nil
}

// Close stops the scope's watches, and refuses further reads. It does not stop controllers.
// A scope that lasts as long as its manager need not be closed.
func (s *Scope) Close() {
	sc := s.cache
	sc.mu.Lock()
	defer sc.mu.Unlock()
	sc.closed = true
	for namespace := range sc.leaving {
		sc.endDeparture(namespace)
	}
	for _, w := range sc.ownWatches() {
		w.stop()
	}
	for kind := range sc.serverReadKinds {
		sc.dropReaders(kind)
	}
	if sc.namespaceSelection != nil {
		sc.namespaceSelection.Stop()
		sc.setNamespaces(namespaces{})
	}
}

// GetCache returns the scope's cache.
func (s *Scope) GetCache() crcache.Cache { return s.cache }

// GetClient returns a client that reads from the scope's cache and writes with its identity.
func (s *Scope) GetClient() client.Client { return s.client }

// GetAPIReader returns a reader that always asks the server, within what the scope has declared.
func (s *Scope) GetAPIReader() client.Reader { return s.apiReader }

// GetFieldIndexer returns the indexer of the scope's cache. An index starts no informer.
func (s *Scope) GetFieldIndexer() client.FieldIndexer { return s.cache }

// GetControllerOptions returns the manager's options, but with no CacheSyncTimeout unless the
// manager sets one. A controller that times out would end the manager, and with it the controllers
// of every other scope.
func (s *Scope) GetControllerOptions() config.Controller {
	options := s.Manager.GetControllerOptions()
	options.CacheSyncTimeout = cmp.Or(options.CacheSyncTimeout, math.MaxInt64)
	return options
}
