package mirror

import (
	"io"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/property"
)

func TestPinsAddUpToWhatOnlyTheirSnapshotsHold(t *testing.T) {
	type reader struct {
		*Pin
		objects []*wire.Object
	}
	property.Check(t, func(rt *rapid.T) {
		f := newFixture(t)
		f.Trim(1000)
		var readers []reader
		rt.Repeat(map[string]func(*rapid.T){
			"write": func(rt *rapid.T) { f.write(rapid.SliceOfN(rapid.SampledFrom(numbered(5)), 1, 4).Draw(rt, "names")...) },
			"pin": func(rt *rapid.T) {
				snapshot, err := f.Snapshot(f.everything, rapid.Uint64Range(f.journal.floor, f.RV()).Draw(rt, "rv"))
				check(rt, err)
				readers = append(readers, reader{snapshot.Pin(), snapshot.List("", 0)})
			},
			"release": func(rt *rapid.T) {
				if len(readers) > 0 {
					i := rapid.IntRange(0, len(readers)-1).Draw(rt, "reader")
					readers[i].Release()
					readers = slices.Delete(readers, i, i+1)
				}
			},
			"": func(rt *rapid.T) {
				counted := map[*wire.Object]bool{}
				for _, c := range f.journal.changes {
					counted[c.before] = true
				}
				var got, want int64
				for _, r := range readers {
					got += r.Size()
					for _, o := range r.objects {
						if !counted[o] && f.store.get(o.Key) != o {
							counted[o], want = true, want+o.Size()
						}
					}
				}
				if got != want {
					rt.Fatalf("the pins count %d bytes, want %d", got, want)
				}
			},
		})
	})
}

func TestClosedMirrorCountsForItsOldestPin(t *testing.T) {
	f := newFixture(t)
	f.write("a", "b")
	snapshot, err := f.Snapshot(f.everything, Latest)
	check(t, err)
	first, second := snapshot.Pin(), snapshot.Pin()
	f.Close(io.EOF)

	want := f.Stats().StoreSize + f.Stats().JournalSize
	if first.Size() != want || second.Size() != 0 {
		t.Errorf("the pins count %d and %d bytes, want %d and 0", first.Size(), second.Size(), want)
	}
	if first.Release(); second.Size() != want {
		t.Errorf("the last pin counts %d bytes, want %d", second.Size(), want)
	}
}
