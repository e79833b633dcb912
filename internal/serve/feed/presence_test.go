package feed

import (
	"bytes"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/fake"
)

// expectPresence asks about fake.Secret("a").
func (x *fixture) expectPresence(when string, want Presence) {
	x.t.Helper()
	a := fake.Meta("a")
	if got := x.pool.Presence(secrets, a.Namespace, a.Name, a.UID); got != want {
		x.t.Errorf("%s it is %s, want %s", when, presenceNames[got], presenceNames[want])
	}
}

var presenceNames = map[Presence]string{Unknown: "unknown", Present: "present", Absent: "absent"}

func TestObjectIsPresentOnlyWithItsUIDAndUntilItsDeletionBegins(t *testing.T) {
	for _, wholeMirror := range []bool{false, true} {
		withPool(t, PoolOptions{}, func(_ *testing.T, x *fixture) {
			if wholeMirror {
				x.open()
			} else {
				x.expectPresence("before the fill", Unknown)
			}
			namesake, terminating := fake.Secret("a"), fake.Secret("a")
			namesake.UID, terminating.DeletionTimestamp = "another", new(metav1.Now())
			after := func(_ uint64, when string, want Presence) {
				fake.Pass(0)
				x.expectPresence(when, want)
			}

			after(x.Put(fake.Secret("a")), "once created", Present)
			after(x.Put(terminating), "while terminating", Absent)
			after(x.Delete(terminating), "once deleted", Absent)
			after(x.Put(namesake), "once replaced", Absent)
			x.expectCount("fills", fake.IsFill, 1)
		})
	}
}

func TestMirrorForPresenceKeepsNoContent(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		secret := fake.Secret("a")
		secret.Annotations = map[string]string{"last-applied": "password"}
		x.Put(secret)
		x.pool.Presence(secrets, "", "", "")
		fake.Pass(0)

		if o, err := x.pool.feeds()[0].Get(wire.Key(secret.Namespace, secret.Name)); err != nil || bytes.Contains(o.Raw, []byte("password")) {
			t.Errorf("it holds %+v, %v", o, err)
		}
	})
}

func TestPresenceIsUnknownDuringAnOutage(t *testing.T) {
	withPool(t, PoolOptions{}, func(_ *testing.T, x *fixture) {
		x.Put(fake.Secret("a"))
		x.open()

		comeBack := x.GoAway()
		fake.Pass(time.Second)
		x.expectPresence("in the outage", Unknown)

		comeBack()
		fake.Pass(3 * time.Second)
		x.expectPresence("afterwards", Present)
	})
}

// The watch is open again by then, but no deletion is applied until the comparison has ended.
func TestPresenceIsUnknownUntilTheMirrorHasBeenComparedAfterAFault(t *testing.T) {
	withPool(t, PoolOptions{}, func(_ *testing.T, x *fixture) {
		x.Put(fake.Secret("a"))
		x.open()

		release := x.Hold(isSelfCheck)
		x.EndWatches(isMirrorWatch, fake.ErrNoAnswer)
		fake.Pass(20 * time.Second)
		x.expectPresence("during the comparison", Unknown)

		release()
		fake.Pass(0)
		x.expectPresence("afterwards", Present)
	})
}
