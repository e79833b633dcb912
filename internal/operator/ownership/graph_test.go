package ownership

import (
	"slices"
	"testing"

	"github.com/kubefan/kubefan/internal/kube/catalog"
)

func TestWriteThatWasUndoneUnseenAffectsItsObjectOnce(t *testing.T) {
	g, key := NewGraph(), Key{&catalog.Resource{}, "a"}
	g.Track(key.Resource)
	set := func(version string) []Key {
		affected, _ := g.Set(&Object{Key: key, ResourceVersion: version})
		return affected
	}
	expect := func(when string, got []Key, want ...Key) {
		t.Helper()
		if !slices.Equal(got, want) {
			t.Errorf("%s affected %v, want %v", when, got, want)
		}
	}
	set("1")
	expect("a write", g.MarkOutdated(g.Get(key)))
	expect("the relist after it", set("3"), key)

	written := g.Get(key)
	expect("a further version", set("5"))
	expect("a write that returns after the relist", g.MarkOutdated(written), key)
}
