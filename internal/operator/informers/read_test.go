package informers

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

func TestReadWaitsUntilEveryTermIsListed(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		a, b := f.put("a", "tier=web"), f.put("b", "tier=db")
		f.pause("tier=db")
		u := f.use("tier=web", "tier=db")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := u.List(ctx, Query{}); !errors.Is(err, ErrNotSynced) || u.HasSynced() {
			t.Errorf("List returned %v and HasSynced %t, want ErrNotSynced and false", err, u.HasSynced())
		}

		f.resume("tier=db")
		u.wantObjects(a, b)
	})
}

func TestQueryAppliesEachOfItsParts(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		x, y, z := f.put("a/x", "tier=web"), f.put("a/y", "", func(s *corev1.Secret) { s.Type = "tls" }), f.put("b/z", "tier=web")
		u := f.use("all")
		tls := Query{Fields: selector.Filter{}.With("type", "tls")}

		wantEqual(t, "by namespace", u.list(Query{Namespace: "a"}), statesOf(x, y))
		wantEqual(t, "by label", u.list(Query{Labels: labels.Set{"tier": "web"}.AsSelector()}), statesOf(x, z))
		wantEqual(t, "by field", u.list(tls), statesOf(y))
		if got := u.list(Query{Limit: 2}); len(got) != 2 {
			t.Errorf("a limit of 2 gave %q", got)
		}
		if _, err := f.useAs(Metadata, plainPolicy, "all").List(t.Context(), tls); !errors.Is(err, ErrUnknownField) {
			t.Errorf("a list of metadata by type returned %v, want ErrUnknownField", err)
		}
	})
}

func TestIndexFollowsEventsAndWrites(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		a := f.put("a", "tier=web")
		u := f.use("all")
		err := u.AddIndexers(cache.Indexers{"tier": func(object any) ([]string, error) {
			return []string{object.(Object).GetLabels()["tier"]}, nil
		}})
		if err != nil {
			t.Fatal(err)
		}
		wantIndexed := func(tier string, want ...*corev1.Secret) {
			t.Helper()
			wantEqual(t, "indexed under "+tier, u.list(Query{Indexed: []IndexedValue{{"tier", tier}}}), statesOf(want...))
		}
		wantIndexed("web", a)

		a = f.put("a", "tier=db")
		advance(0)
		wantIndexed("web")
		wantIndexed("db", a)

		f.pause("all")
		a = f.wrote(f.put("a", "tier=web"))
		wantIndexed("web", a)
		wantIndexed("db")
	})
}
