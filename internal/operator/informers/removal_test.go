package informers

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// withTwoTerms runs a test with a selection of tier=web or tier=db, in which a has tier=web.
func withTwoTerms(t *testing.T, test func(f *fixture, u *user, a *corev1.Secret)) {
	withPool(t, func(_ *testing.T, f *fixture) {
		a := f.put("a", "tier=web")
		u := f.use("tier=web", "tier=db")
		u.wantEvents(added(a))
		f.takeRequests()
		test(f, u, a)
	})
}

func TestObjectThatTwoTermsMatchIsReportedOnce(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		u := f.use("tier=web", "team=a")
		f.pause("team=a")
		first, second := f.put("a", "tier=web,team=a"), f.put("a", "tier=web,team=a")
		u.wantEvents(added(first), updated(second))

		f.resume("team=a")
		u.wantEvents()
		f.delete("a")
		u.wantEvents(deleted(second))
	})
}

func TestMoveBetweenTermsIsAnUpdateWhicheverInformerIsSlower(t *testing.T) {
	for _, slower := range []string{"tier=web", "tier=db"} {
		t.Run(slower, func(t *testing.T) {
			withTwoTerms(t, func(f *fixture, u *user, _ *corev1.Secret) {
				f.pause(slower)
				moved := f.put("a", "tier=db")
				advance(longEnough)
				f.resume(slower)

				u.wantEvents(updated(moved))
				u.wantObjects(moved)
			})
		})
	}
}

func TestDeletionIsReportedWithoutWaitingForAQuietInformer(t *testing.T) {
	withTwoTerms(t, func(f *fixture, u *user, a *corev1.Secret) {
		f.delete("a")

		u.wantEvents(deleted(a))
		f.wantRequests("list tier=db name=a at=3")
	})
}

func TestDeletionCostsNoRequestIfTheOtherInformerHasPassedIt(t *testing.T) {
	withTwoTerms(t, func(f *fixture, u *user, a *corev1.Secret) {
		f.pause("tier=web")
		f.delete("a")
		u.wantEvents(added(f.put("b", "tier=db")))
		f.resume("tier=web")

		u.wantEvents(deleted(a))
		f.wantRequests()
	})
}

func TestDeletionCostsNoRequestForATermInAnotherNamespace(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		x := f.put("a/x", "")
		u := f.use("ns:a", "ns:b")
		f.takeRequests()

		f.delete("a/x")

		u.wantEvents(added(x), deleted(x))
		f.wantRequests()
	})
}

func TestMoveThereAndBackIsNoDeletion(t *testing.T) {
	withTwoTerms(t, func(f *fixture, u *user, _ *corev1.Secret) {
		f.pause("tier=web")
		f.pause("tier=db")
		there, back := f.put("a", "tier=db"), f.put("a", "tier=web")

		// By now tier=db does not match the object. It did at the revision at which it left tier=web.
		f.releaseUpTo("tier=web", there)
		u.wantEvents()

		f.resume("tier=web")
		u.wantEvents(updated(back))
		f.resume("tier=db")
		u.wantEvents()
		u.wantObjects(back)
	})
}

func TestSlowInformerDoesNotBringBackADeletedObject(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		u := f.use("tier=web", "team=a")
		f.pause("team=a")
		a := f.put("a", "tier=web,team=a")
		f.delete("a")
		u.wantEvents(added(a), deleted(a))

		f.resume("team=a")
		u.wantEvents()
	})
}

func TestDeletionIsReportedAfterItsRevisionWasCompacted(t *testing.T) {
	withTwoTerms(t, func(f *fixture, u *user, a *corev1.Secret) {
		f.pause("tier=web")
		f.delete("a")
		f.writeOtherResource()
		f.compact()
		f.resume("tier=web")

		u.wantEvents(deleted(a))
		f.wantRequests("list tier=db name=a at=3", "list tier=db name=a")
	})
}

func TestDeletionWaitsUntilTheServerCanBeAsked(t *testing.T) {
	withTwoTerms(t, func(f *fixture, u *user, a *corev1.Secret) {
		f.refuse("tier=db", errUnavailable)
		f.delete("a")
		advance(longEnough)
		u.wantEvents()

		f.allow("tier=db")
		advance(longEnough)
		u.wantEvents(deleted(a))
	})
}

func TestMoveIsNoDeletionWhileAWatchOutlivesItsGrant(t *testing.T) {
	withTwoTerms(t, func(f *fixture, u *user, _ *corev1.Secret) {
		f.refuse("tier=db", errForbidden)
		f.pause("tier=db")
		moved := f.put("a", "tier=db")
		u.wantEvents()

		f.resume("tier=db")
		u.wantEvents(updated(moved))
	})
}

func TestForbiddenTermDoesNotHoldUpDeletionsInAnother(t *testing.T) {
	withTwoTerms(t, func(f *fixture, u *user, a *corev1.Secret) {
		f.refuse("tier=db", errForbidden)
		f.expire("tier=db")
		advance(longEnough)

		f.delete("a")
		u.wantEvents(deleted(a))
	})
}
