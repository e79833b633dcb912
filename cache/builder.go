package cache

import (
	"errors"
	"slices"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// A Builder is controller-runtime's, with Where and Or after any For, Owns or Watches.
// The other methods and their options are as there.
type Builder struct {
	scope   *Scope
	stock   *builder.Builder
	planned []*plannedWatch
	forOnly *plannedWatch // that of For
	err     error
}

type plannedWatch struct {
	// object is a copy, by whose address the stock builder's source is recognized.
	object   client.Object
	filter   Filter
	filtered bool
	watch    *Watch
}

// ControllerManagedBy returns a builder of a controller in a scope, whose name it takes.
func ControllerManagedBy(scope *Scope) *Builder {
	b := &Builder{scope: scope}
	b.stock = builder.ControllerManagedBy(builderManager{scope, watchCache{scope.cache, b.watchOf}}).Named(scope.cache.name)
	return b
}

type builderManager struct {
	*Scope
	cache crcache.Cache
}

func (m builderManager) GetCache() crcache.Cache { return m.cache }

func (b *Builder) watchOf(object client.Object) *Watch {
	for _, p := range b.planned {
		if p.object == object {
			return p.watch
		}
	}
	return b.forOnly.watch // with OnlyMetadata, the stock builder makes an object of its own
}

// plan adds a watch. It returns the object to give the stock builder, and the options
// without OnlyMetadata, which that object stands for.
func plan[Option any](b *Builder, object client.Object, options []Option) (client.Object, []Option) {
	rest := slices.DeleteFunc(slices.Clone(options), func(option Option) bool { return any(option) == any(builder.OnlyMetadata) })
	if len(rest) == len(options) {
		object, _ = object.DeepCopyObject().(client.Object)
	} else {
		typ, err := b.scope.cache.objectTypeOf(object)
		b.err = errors.Join(b.err, err)
		object = &metav1.PartialObjectMetadata{}
		object.GetObjectKind().SetGroupVersionKind(typ.gvk)
	}
	b.planned = append(b.planned, &plannedWatch{object: object})
	return object, rest
}

// For names the kind that the controller reconciles.
func (b *Builder) For(object client.Object, options ...builder.ForOption) *Builder {
	// Owns needs the true type of its owner, so the stock builder keeps OnlyMetadata here.
	planned, rest := plan(b, object, options)
	if b.forOnly = b.planned[len(b.planned)-1]; len(rest) == len(options) {
		object = planned
	}
	b.stock.For(object, options...)
	return b
}

// Owns reconciles an object's owner when the object changes.
func (b *Builder) Owns(object client.Object, options ...builder.OwnsOption) *Builder {
	object, options = plan(b, object, options)
	b.stock.Owns(object, options...)
	return b
}

// Watches passes the changes of a kind to a handler.
func (b *Builder) Watches(object client.Object, h handler.EventHandler, options ...builder.WatchesOption) *Builder {
	object, options = plan(b, object, options)
	b.stock.Watches(object, h, options...)
	return b
}

// WatchesMetadata is Watches with builder.OnlyMetadata.
func (b *Builder) WatchesMetadata(object client.Object, h handler.EventHandler, options ...builder.WatchesOption) *Builder {
	return b.Watches(object, h, append(slices.Clip(options), builder.OnlyMetadata)...)
}

// Where gives the watch before it a filter. The options are those of the function [Where].
//
// An object that leaves the filter is reconciled once more, as a deleted one is, but a Get
// still finds it on the server. Pass [OnlyWatched] to have it be NotFound.
func (b *Builder) Where(options ...client.ListOption) *Builder {
	if p := b.last(); p == nil || p.filtered {
		b.err = errors.Join(b.err, errors.New("a Where must follow For, Owns or Watches, once: use Or for an alternative"))
	} else {
		p.filter, p.filtered = Where(options...), true
	}
	return b
}

// Or adds an alternative to the Where before it.
func (b *Builder) Or(options ...client.ListOption) *Builder {
	if p := b.last(); p == nil || !p.filtered {
		b.err = errors.Join(b.err, errors.New("an Or must follow a Where"))
	} else {
		p.filter = p.filter.Or(options...)
	}
	return b
}

func (b *Builder) last() *plannedWatch {
	if len(b.planned) == 0 || b.planned[len(b.planned)-1].object == nil {
		return nil
	}
	return b.planned[len(b.planned)-1]
}

// WatchesRawSource adds a source, such as that of a [Watch] whose filter is to change.
func (b *Builder) WatchesRawSource(s source.Source) *Builder {
	b.planned = append(b.planned, &plannedWatch{}) // takes no Where
	b.stock.WatchesRawSource(s)
	return b
}

// WithEventFilter applies a predicate to the events of For, Owns and Watches.
func (b *Builder) WithEventFilter(p predicate.Predicate) *Builder {
	b.stock.WithEventFilter(p)
	return b
}

// WithOptions sets the controller's options.
func (b *Builder) WithOptions(options controller.Options) *Builder {
	b.stock.WithOptions(options)
	return b
}

// WithLogConstructor sets the controller's LogConstructor.
func (b *Builder) WithLogConstructor(construct func(*reconcile.Request) logr.Logger) *Builder {
	b.stock.WithLogConstructor(construct)
	return b
}

// Named names the controller, as a scope's second one must be.
func (b *Builder) Named(name string) *Builder {
	b.stock.Named(name)
	return b
}

// Complete declares the watches and adds the controller to the manager.
func (b *Builder) Complete(r reconcile.Reconciler) error {
	_, err := b.Build(r)
	return err
}

// Build is Complete that also returns the controller.
func (b *Builder) Build(r reconcile.Reconciler) (built controller.Controller, err error) {
	err = b.err
	for _, p := range b.planned {
		if err == nil && p.object != nil {
			p.watch, err = b.scope.Watch(p.object, p.filter)
		}
	}
	if err == nil {
		built, err = b.stock.Build(r)
	}
	for _, p := range b.planned {
		if err != nil && p.watch != nil {
			p.watch.Stop()
		}
	}
	return built, err
}
