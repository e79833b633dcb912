package feed

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/kubefan/kubefan/internal/testkit/fake"
)

func TestComparisonProvesAnEqualMirrorAndListsSeldomForOneThatIsStuck(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		f := x.open()
		x.Stall(isMirrorWatch)
		current := x.WriteElsewhere()
		if rv, err := f.Compare(t.Context(), time.Now()); rv != current || err != nil {
			t.Errorf("an equal mirror got %d, %v; want %d", rv, err, current)
		}

		x.Put(fake.Secret("a"))
		time.Sleep(time.Millisecond)
		start := time.Now()
		_, err := f.Compare(t.Context(), start)

		lists := x.Count(func(r *http.Request) bool { return r.URL.Query().Has("limit") })
		if took := time.Since(start); !errors.Is(err, ErrUnproven) || lists > 10 || took > proofTimeout {
			t.Errorf("a stuck mirror got %v after %v and %d lists", err, took, lists)
		}
	})
}
