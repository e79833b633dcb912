package informers

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
)

func TestForbiddenNamespaceHoldsUpNoOtherAndJoinsLater(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		x, y := f.put("a/x", ""), f.put("b/y", "")
		f.refuse("ns:b", errForbidden)
		u := f.use("ns:a", "ns:b")
		u.wantEvents(added(x))
		if err := u.WaitForSync(t.Context()); err != nil || !u.HasSynced() || !apierrors.IsForbidden(u.Err()) {
			t.Fatalf("WaitForSync = %v, HasSynced = %v, Err = %v", err, u.HasSynced(), u.Err())
		}
		wantEqual(t, "namespace a", u.list(Query{Namespace: "a"}), statesOf(x))
		if _, err := u.List(t.Context(), Query{}); !apierrors.IsForbidden(err) {
			t.Errorf("a list that would be partial: %v", err)
		}

		f.allow("ns:b")
		advance(longEnough)
		u.wantEvents(added(y))
		u.wantObjects(x, y)
	})
}

func TestForbiddenAlternativeFailsOnlyTheReadsThatNeedIt(t *testing.T) {
	withTwoTerms(t, func(f *fixture, u *user, a *corev1.Secret) {
		b := f.put("b", "tier=db")
		u.wantEvents(added(b))
		f.refuse("tier=db", errForbidden)
		f.expire("tier=db")
		advance(longEnough)

		wantEqual(t, "Get", []string{stateOf(u.get("a"))}, statesOf(a))
		wantEqual(t, "List", u.list(Query{Labels: labels.Set{"tier": "web"}.AsSelector()}), statesOf(a))
		f.pause("tier=web")
		f.delete("a")
		f.wroteWithNoResult("a")
		wantEqual(t, "List after a delete", u.list(Query{Labels: labels.Set{"tier": "web"}.AsSelector()}), nil)
		for _, name := range []string{"a", "b", "absent"} {
			if _, err := u.Get(u.t.Context(), keyNamed(name), false); !apierrors.IsForbidden(err) {
				t.Errorf("Get of %s: %v, want Forbidden", name, err)
			}
		}
	})
}

func TestMoveIntoAForbiddenAlternativeIsNoPlainDeletion(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.put("deleted", "tier=web")
		f.put("moved", "tier=web")
		u := f.use("tier=web", "tier=db")
		unknown := make(chan bool, 2)
		u.handle(cache.ResourceEventHandlerFuncs{DeleteFunc: func(object any) {
			_, is := object.(cache.DeletedFinalStateUnknown)
			unknown <- is
		}})
		if f.delete("deleted"); <-unknown {
			t.Error("a certain deletion is reported as unknown")
		}

		f.refuse("tier=db", errForbidden)
		f.expire("tier=db")
		advance(longEnough)
		if f.put("moved", "tier=db"); !<-unknown {
			t.Error("the move is reported as a deletion")
		}
	})
}
