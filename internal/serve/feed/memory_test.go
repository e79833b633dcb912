package feed

import (
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

func TestJournalMemoryGoesWhereTheChangesAre(t *testing.T) {
	const memory, objectSize = 10 << 20, 100 << 10
	raw := make([]byte, objectSize)
	mirrors := make([]*mirror.Mirror, 301)
	for i := range mirrors {
		mirrors[i] = mirror.New(selector.MetadataOnly, 1, []*wire.Object{{Key: "a", RV: 1, Raw: raw}})
	}
	change := func(m *mirror.Mirror) {
		for range 200 {
			if err := m.Apply(watch.Modified, &wire.Object{Key: "a", RV: m.RV() + 1, Raw: raw}); err != nil {
				t.Fatal(err)
			}
		}
		trimJournals(mirrors, memory)
	}
	expect := func(m *mirror.Mirror, want int64) {
		t.Helper()
		if got := m.Stats().JournalSize; got > want || got < want-2*objectSize {
			t.Errorf("a busy journal has %d bytes, want just under %d", got, want)
		}
	}
	trimJournals(mirrors, memory)

	change(mirrors[0])
	expect(mirrors[0], memory)

	change(mirrors[1])
	expect(mirrors[0], memory/2)
	expect(mirrors[1], memory/2)
}
