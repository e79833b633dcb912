package cache

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// A NotCoveredError is returned, in a scope with FailUncoveredReads, for a read that the
// scope's watches cannot answer for certain. It is also a reconcile.TerminalError, since
// the same read would fail again.
type NotCoveredError struct {
	Scope string
	Kind  schema.GroupVersionKind
	// Read describes what was asked for.
	Read string
}

func (e *NotCoveredError) Error() string {
	return fmt.Sprintf("the watches of scope %q do not cover this read of %s (%s): narrow the read, widen a filter, or use the API reader",
		e.Scope, e.Kind.Kind, e.Read)
}

// Is makes a controller drop the request rather than retry it.
func (*NotCoveredError) Is(target error) bool { return errors.Is(reconcile.TerminalError(nil), target) }

// An OutOfScopeError is returned for a read of a kind or a namespace that was not declared.
//
// If a scope leaves the namespace out, it is also a reconcile.TerminalError. The objects of a
// namespace that has been removed from a scope are reconciled once more, and those requests would
// otherwise be retried for ever.
type OutOfScopeError struct {
	// Scope is empty if the namespace is left out by the cache's options and not by a scope.
	Scope string
	Kind  schema.GroupVersionKind
	// Namespace is empty if the error is about the kind.
	Namespace string
}

func (e *OutOfScopeError) Error() string {
	switch {
	case e.Scope == "":
		return fmt.Sprintf("unable to read %s in %q because of unknown namespace for the cache: add it to the cache's options", e.Kind.Kind, e.Namespace)
	case e.Namespace == "":
		return fmt.Sprintf("scope %q has not declared %s: watch it, or add it to the scope's Reads", e.Scope, e.Kind.Kind)
	default:
		return fmt.Sprintf("scope %q may not read %s in namespace %q, which is not one of its own", e.Scope, e.Kind.Kind, e.Namespace)
	}
}

// Is makes a controller drop the request rather than retry it.
func (e *OutOfScopeError) Is(target error) bool {
	return e.Scope != "" && e.Namespace != "" && errors.Is(reconcile.TerminalError(nil), target)
}
