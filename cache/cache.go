package cache

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kubefan/kubefan/internal/operator/informers"
)

var _ crcache.NewCacheFunc = New

// managerName stands for the manager's own cache, where a scope's name would be reported.
const managerName = "manager"

// A core is what the manager's cache and its scopes share.
// Lock order: core.mu, then the locks of the pool.
type core struct {
	host          string
	pool          *informers.Pool
	scheme        *runtime.Scheme
	limits        limits
	failOnMissing bool // the option ReaderFailOnMissingInformer
	// clientOptions are those of the first call of NewClient, which makes the manager's client.
	clientOptions atomic.Pointer[client.Options]

	mu      sync.RWMutex                  // guards the fields below, and those that change in each scopedCache and Watch
	watches map[schema.GroupKind][]*Watch // of the manager's cache and of all scopes
	readers map[readerKey]*reader
	unions  map[readerKey]*indexedSelection
}

// New is a controller-runtime NewCacheFunc. Every option keeps its meaning.
func New(config *rest.Config, options crcache.Options) (crcache.Cache, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	options.Scheme = cmp.Or(options.Scheme, scheme.Scheme)
	var err error
	if options.HTTPClient == nil {
		if options.HTTPClient, err = rest.HTTPClientFor(config); err != nil {
			return nil, err
		}
	}
	if options.Mapper == nil {
		if options.Mapper, err = apiutil.NewDynamicRESTMapper(config, options.HTTPClient); err != nil {
			return nil, err
		}
	}

	c := &core{
		host:          config.Host,
		scheme:        options.Scheme,
		failOnMissing: options.ReaderFailOnMissingInformer,
		watches:       map[schema.GroupKind][]*Watch{},
		readers:       map[readerKey]*reader{},
		unions:        map[readerKey]*indexedSelection{},
	}
	if c.limits, err = newLimits(options); err != nil {
		return nil, err
	}
	live, err := client.New(config, client.Options{HTTPClient: options.HTTPClient, Scheme: options.Scheme, Mapper: options.Mapper})
	if err != nil {
		return nil, err
	}
	c.pool, err = informers.New(informers.Options{
		Config:       config,
		HTTPClient:   options.HTTPClient,
		Scheme:       options.Scheme,
		Mapper:       options.Mapper,
		OnWatchError: options.DefaultWatchErrorHandler,
		NewInformer:  options.NewInformer,
	})
	if err != nil {
		return nil, err
	}
	sc := newScopedCache(c, managerName, live)
	sc.isManager = true
	close(sc.namespacesKnown)
	return sc, nil
}

// Start runs the informers of the cache and of all its scopes until ctx ends.
func (c *core) Start(ctx context.Context) error {
	defer metrics.track(c)()
	return c.pool.Run(ctx)
}

// NeedLeaderElection returns false, so that a manager fills the cache before it is elected.
func (*core) NeedLeaderElection() bool { return false }

// InformerPool lets the garbage collector share the informers.
func (c *core) InformerPool() *informers.Pool { return c.pool }
