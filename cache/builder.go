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

// A Builder builds a controller as controller-runtime's builder does, and adds Where and Or, which
// filter the For, Owns or Watches before them. The other methods and their options mean the same as
// in controller-runtime.
//
// When a watched kind starts to be served, as when its CustomResourceDefinition is installed, the
// controller reconciles every object of For.
type Builder struct {
	scope    *Scope
	stock    *builder.Builder // controller-runtime's builder, which does the rest of the work
	planned  []*plannedWatch
	forWatch *plannedWatch // the watch that For declared
	err      error
}

// A plannedWatch is a watch that has been declared, and that Build will start.
type plannedWatch struct {
	// object is a private copy of the caller's object. controller-runtime's builder passes it back
	// to GetInformer, and its address tells which watch is meant.
	object     client.Object
	filter     Filter
	filtered   bool
	references *references // set by References, which takes no Where
	watch      *Watch
}

// ControllerManagedBy returns a builder for a controller in a scope. The controller has the scope's
// name unless Named gives it another.
func ControllerManagedBy(scope *Scope) *Builder {
	b := &Builder{scope: scope}
	b.stock = builder.ControllerManagedBy(builderManager{scope, watchCache{scope.cache, b.watchOf}}).Named(scope.cache.name)
	return b
}

// A builderManager is the manager that controller-runtime's builder is given. Its cache returns the
// planned watches as informers.
type builderManager struct {
	*Scope
	cache crcache.Cache
}

func (m builderManager) GetCache() crcache.Cache { return m.cache }

// watchOf returns the watch that an object was planned for.
func (b *Builder) watchOf(object client.Object) *Watch {
	for _, p := range b.planned {
		if p.object == object {
			return p.watch
		}
	}
	// For with OnlyMetadata is the one case in which controller-runtime makes its own object.
	return b.forWatch.watch
}

// plan records a watch. It returns the object and the options to pass to controller-runtime's
// builder. If the options have OnlyMetadata, it takes that out and returns a PartialObjectMetadata
// as the object.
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
	// Owns needs the owner's real type. So with OnlyMetadata, pass on the caller's own object and
	// options, and not those that plan returns.
	planned, rest := plan(b, object, options)
	if b.forWatch = b.planned[len(b.planned)-1]; len(rest) == len(options) {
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

// Where gives a filter to the For, Owns or Watches before it. The options are those of the function
// [Where].
//
// An object that leaves the filter is reconciled once more, as a deleted one is, but a Get still
// finds it on the server. Pass [OnlyWatched] to that Get to have it return NotFound.
func (b *Builder) Where(options ...client.ListOption) *Builder {
	if p := b.last(); p == nil || p.filtered || p.references != nil {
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
	b.planned = append(b.planned, &plannedWatch{}) // with no object, so that a Where after it is an error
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

// Named names the controller. Names must be unique, so a scope's second controller needs this.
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
		built, err = b.build(r)
	}
	for _, p := range b.planned {
		if err != nil && p.watch != nil {
			p.watch.Stop()
		}
	}
	return built, err
}

// build makes the controller, once its watches have started.
func (b *Builder) build(r reconcile.Reconciler) (controller.Controller, error) {
	if b.forWatch == nil {
		if slices.ContainsFunc(b.planned, func(p *plannedWatch) bool { return p.references != nil }) {
			return nil, errors.New("a References needs a For, whose objects are the referrers")
		}
		return b.stock.Build(r)
	}

	sc, c := b.scope.cache, &builtController{objects: b.forWatch.watch}
	for _, p := range b.planned {
		if p.references != nil {
			if err := p.references.start(c.objects, p.watch); err != nil {
				return nil, err
			}
		}
		if p.watch != nil && p != b.forWatch {
			p.watch.selection.OnServed(func() { c.reconcileAll("") })
		}
	}
	b.stock.WatchesRawSource(c)
	if sc.offboardingTimeout <= 0 {
		return b.stock.Build(r)
	}
	if r == nil {
		return nil, errors.New("in a scope with an OffboardingTimeout, pass the reconciler to Complete or Build")
	}
	sc.mu.Lock()
	sc.controllers = append(sc.controllers, c)
	sc.mu.Unlock()
	return b.stock.Build(sc.reportingCleanups(c, r))
}
