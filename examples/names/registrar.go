package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// Claims are indexed by the names that they have, and by those that they ask for.
const (
	holdsIndex = "holds"
	wantsIndex = "wants"
)

// A name is one word in one pool of one group. At most one claim may hold it.
type name struct{ group, pool, text string }

func (n name) key() string { return n.group + "/" + n.pool + "/" + n.text }

// A field is one field of Names. All of its names are accepted, or none.
type field struct {
	conflict string // the condition's reason if it is refused
	pool     string
	texts    []string
	accept   func(into *Names)
}

func (n Names) fields() []field {
	return []field{
		{"PluralConflict", "resources", []string{n.Plural}, func(into *Names) { into.Plural = n.Plural }},
		{"SingularConflict", "resources", []string{n.Singular}, func(into *Names) { into.Singular = n.Singular }},
		{"ShortNamesConflict", "resources", n.ShortNames, func(into *Names) { into.ShortNames = n.ShortNames }},
		{"KindConflict", "kinds", []string{n.Kind}, func(into *Names) { into.Kind = n.Kind }},
		{"ListKindConflict", "kinds", []string{n.ListKind}, func(into *Names) { into.ListKind = n.ListKind }},
	}
}

func (f field) names(group string) []name {
	var names []name
	for _, text := range f.texts {
		if text != "" {
			names = append(names, name{group, f.pool, text})
		}
	}
	return names
}

func (n Names) keys(group string) []string {
	var keys []string
	for _, f := range n.fields() {
		for _, name := range f.names(group) {
			keys = append(keys, name.key())
		}
	}
	return keys
}

func held(object client.Object) []string {
	claim := object.(*NameClaim)
	return claim.Status.AcceptedNames.keys(claim.Spec.Group)
}

func wanted(object client.Object) []string {
	claim := object.(*NameClaim)
	return claim.Spec.Names.keys(claim.Spec.Group)
}

// A registrar gives each claim those of its names that no other holds.
type registrar struct {
	client client.Client
}

func setUpRegistrar(ctx context.Context, mgr ctrl.Manager) error {
	indexer := mgr.GetFieldIndexer()
	if err := errors.Join(
		indexer.IndexField(ctx, &NameClaim{}, holdsIndex, held),
		indexer.IndexField(ctx, &NameClaim{}, wantsIndex, wanted),
	); err != nil {
		return err
	}
	r := &registrar{client: mgr.GetClient()}
	return ctrl.NewControllerManagedBy(mgr).
		For(&NameClaim{}).
		Watches(&NameClaim{}, handler.EnqueueRequestsFromMapFunc(r.rivals), builder.WithPredicates(mayFreeNames)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 1}). // two workers could find the same name free
		Complete(r)
}

// Reconcile accepts each field whose names are free. A field that is refused keeps what it
// had, so a rename into a conflict does not cost a claim its old name.
func (r *registrar) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	claim := &NameClaim{}
	if err := r.client.Get(ctx, request.NamespacedName, claim); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	before := claim.DeepCopy().Status

	condition := metav1.Condition{Type: namesAccepted, Status: metav1.ConditionTrue, Reason: "NoConflicts", ObservedGeneration: claim.Generation}
	var all []string
	for _, f := range claim.Spec.Names.fields() {
		conflicts, err := r.conflicts(ctx, claim, f)
		if err != nil {
			return ctrl.Result{}, err
		}
		if len(conflicts) == 0 {
			f.accept(&claim.Status.AcceptedNames)
			continue
		}
		condition.Status, condition.Reason = metav1.ConditionFalse, f.conflict
		all = append(all, conflicts...)
	}
	condition.Message = strings.Join(all, "; ")
	meta.SetStatusCondition(&claim.Status.Conditions, condition)

	if equality.Semantic.DeepEqual(claim.Status, before) {
		return ctrl.Result{}, nil
	}
	err := r.client.Status().Update(ctx, claim)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		err = nil // the change that caused this will trigger another reconcile
	}
	return ctrl.Result{}, err
}

// conflicts describes the names of a field that other claims hold.
func (r *registrar) conflicts(ctx context.Context, claim *NameClaim, f field) ([]string, error) {
	var conflicts []string
	own := held(claim)
	for _, name := range f.names(claim.Spec.Group) {
		if slices.Contains(own, name.key()) {
			continue
		}
		// This is the read that must reflect the registrar's earlier writes.
		var holders NameClaimList
		if err := r.client.List(ctx, &holders, client.MatchingFields{holdsIndex: name.key()}); err != nil {
			return nil, err
		}
		for _, holder := range holders.Items {
			conflicts = append(conflicts, fmt.Sprintf("%q is held by %s", name.text, holder.Name))
		}
	}
	return conflicts, nil
}

// mayFreeNames passes deletions, and the updates in which a claim may have released a name.
var mayFreeNames = predicate.Funcs{
	CreateFunc: func(event.CreateEvent) bool { return false },
	UpdateFunc: func(e event.UpdateEvent) bool {
		return e.ObjectOld.GetGeneration() != e.ObjectNew.GetGeneration() || !sets.New(held(e.ObjectNew)...).HasAll(held(e.ObjectOld)...)
	},
}

// rivals returns the claims that want a name which this claim holds or wants. For an update it is
// called with the old state too. The names that this claim only wants count as well, because a
// relist may have skipped the state in which it held them.
func (r *registrar) rivals(ctx context.Context, claim client.Object) []ctrl.Request {
	var requests []ctrl.Request
	for key := range sets.New(held(claim)...).Insert(wanted(claim)...) {
		// A handler cannot retry, so it must not wait for the server. A rival that the
		// cache does not have yet will come with an event of its own.
		var rivals NameClaimList
		if err := r.client.List(ctx, &rivals, client.MatchingFields{wantsIndex: key}, client.DisableReadYourWritesConsistency); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot find the claims that wait for a name", "name", key)
		}
		for _, rival := range rivals.Items {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKey{Name: rival.Name}})
		}
	}
	return requests
}
