package informers

import (
	"context"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A resource says where a kind is served.
type resource struct {
	schema.GroupVersionResource
	namespaced bool
}

// locate returns the resource of a kind, or nil if it is not served. It takes the answer from the
// first that has one: a kind that is already in the pool, the catalog, or the mapper.
func (p *Pool) locate(gvk schema.GroupVersionKind) (*resource, error) {
	p.mu.RLock()
	k := p.kinds[gvk]
	p.mu.RUnlock()
	if k != nil {
		return k.resource.Load(), nil
	}
	if r := p.catalog.FindKind(gvk); r != nil {
		return &resource{r.GroupVersionResource, r.Namespaced}, nil
	}
	if p.options.Mapper == nil {
		return nil, nil
	}
	mapping, err := p.options.Mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	switch {
	case meta.IsNoMatchError(err):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return &resource{mapping.Resource, mapping.Scope.Name() == meta.RESTScopeNameNamespace}, nil
}

// discover is like locate, but asks the server's discovery instead of the mapper. A mapper caches
// its answers, so it would not notice that a kind has been removed or renamed.
func (p *Pool) discover(ctx context.Context, gvk schema.GroupVersionKind) (*resource, error) {
	// The catalog watches CustomResourceDefinitions, so what it says of a custom resource is
	// current.
	if r := p.catalog.FindKind(gvk); r != nil && r.Origin == catalog.Custom {
		return &resource{r.GroupVersionResource, r.Namespaced}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, catalog.DiscoveryTimeout)
	defer cancel()
	list, err := p.clients.discovery.ServerResourcesForGroupVersionWithContext(ctx, gvk.GroupVersion().String())
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, err
	}
	for _, api := range list.APIResources {
		if api.Kind == gvk.Kind && !strings.Contains(api.Name, "/") {
			return &resource{gvk.GroupVersion().WithResource(api.Name), api.Namespaced}, nil
		}
	}
	return nil, nil
}

// followDefinition keeps the kind's resource and selectable fields current until ctx ends. It makes
// no request and does not start the catalog until lookupNeeds gives it a reason.
func (k *kind) followDefinition(ctx context.Context) {
	logger := klog.FromContext(ctx).WithValues("kind", k.gvk)
	if k.resource.Load() == nil {
		logger.Info("Waiting for a kind to be served")
	}
	var catalogChanged <-chan struct{}
	for missingSince := time.Now(); ; {
		missing, wantsFields := k.lookupNeeds()
		if missing || wantsFields || catalogChanged != nil {
			catalogChanged = k.pool.Catalog().Changed()
		}
		if missing {
			if r, err := k.pool.discover(ctx, k.gvk); err != nil {
				logger.V(2).Info("Discovery failed", "err", err)
			} else if k.moveTo(r) {
				logger.Info("A kind came or went", "served", r != nil)
			}
		}
		if r := k.pool.catalog.FindKind(k.gvk); r != nil && r.Origin == catalog.Custom {
			k.setSchema(r.Schema)
		}

		var retry <-chan time.Time
		if missing {
			retry = time.After(retryDelay(missingSince))
		}
		select {
		case <-ctx.Done():
			return
		case <-k.relocate:
		case <-catalogChanged:
		case <-retry:
		}
		if !missing {
			missingSince = time.Now()
		}
	}
}

// lookupNeeds reports the reasons to look the kind up. missing means that it is not served, or that
// an informer has met NotFound. wantsFields means that one of several terms filters on a field that
// is not known, so that learning the selectable fields could save an informer.
func (k *kind) lookupNeeds() (missing, wantsFields bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	missing = k.resource.Load() == nil || slices.ContainsFunc(k.sharedTerms, func(t *sharedTerm) bool {
		return t.informer != nil && apierrors.IsNotFound(t.informer.err)
	})
	wantsFields = len(k.sharedTerms) > 1 && k.schema == selector.MetadataOnly && slices.ContainsFunc(k.sharedTerms, func(t *sharedTerm) bool {
		return t.Filter.LooksBeyondMetadata()
	})
	return missing, wantsFields
}

// moveTo points the kind at another resource, or at none if r is nil, and reports whether that was
// a change. It first empties the selections and stops the old informers.
func (k *kind) moveTo(r *resource) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if old := k.resource.Load(); old == r || old != nil && r != nil && *old == *r {
		return false
	}
	k.setResource(nil)
	for s := range k.selections {
		s.updateSubscriptions()
	}
	k.plan()
	k.setResource(r)
	for s := range k.selections {
		s.updateSubscriptions()
	}
	k.plan()
	if r != nil {
		k.spawn(k.announceServed)
	}
	return true
}

// OnServed has f called each time that the kind starts to be served. f must not block.
func (s *Selection) OnServed(f func()) {
	s.kind.mu.Lock()
	defer s.kind.mu.Unlock()
	s.onServed = append(s.onServed, f)
}

// announceServed calls the functions given to OnServed. It first waits for the mapper, since
// discovery can trail a CustomResourceDefinition, and clients cannot use the kind until then.
func (k *kind) announceServed(ctx context.Context) {
	for mapper, since := k.pool.options.Mapper, time.Now(); mapper != nil; {
		if _, err := mapper.RESTMapping(k.gvk.GroupKind(), k.gvk.Version); err == nil {
			break
		}
		if !sleep(ctx, retryDelay(since)) || k.resource.Load() == nil {
			return
		}
	}
	var all []func()
	k.mu.RLock()
	for s := range k.selections {
		all = append(all, s.onServed...)
	}
	k.mu.RUnlock()
	for _, f := range all {
		f()
	}
}

func (k *kind) setResource(r *resource) {
	k.resource.Store(r)
	if k.schema = selector.MetadataOnly; r != nil {
		k.schema = selector.BuiltIn(r.GroupResource())
	}
}

// setSchema sets the kind's selectable fields, and works out again which terms can share an
// informer.
func (k *kind) setSchema(fields *selector.Schema) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.schema == fields {
		return
	}
	k.schema = fields
	for _, t := range k.sharedTerms {
		t.wider = k.widerThan(t)
	}
	k.plan()
}

func (k *kind) notServed() error {
	return &meta.NoKindMatchError{GroupKind: k.gvk.GroupKind(), SearchedVersions: []string{k.gvk.Version}}
}
