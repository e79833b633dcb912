package informers

import "testing"

func TestReadReflectsAWriteAfterARestoreThatTheWatchHasMissed(t *testing.T) {
	for _, name := range []string{"kept", "lost", "new"} {
		for _, otherWrites := range []int{0, 10} { // with 10, the server is past the informer again
			withPool(t, func(t *testing.T, f *fixture) {
				backedUp := f.put("kept", "")
				f.put("kept", "")
				f.put("lost", "")
				f.put("lost", "")
				u := f.use("all")
				f.restore(backedUp)

				f.began = f.pool.Mark()
				f.writeOtherResource()
				written := f.wrote(f.put(name, "after=restore"))
				for range otherWrites {
					f.writeOtherResource()
				}
				if got := u.get(name); got == nil || stateOf(got) != stateOf(written) {
					t.Fatalf("Get returned %v, want %s", got, stateOf(written))
				}
				if name == "kept" {
					u.wantObjects(written)
				} else {
					u.wantObjects(backedUp, written)
				}
			})
		}
	}
}

func TestWriteThatChangesNothingIsNoSignOfARestore(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		a, b := f.put("a", ""), f.put("b", "")
		u := f.use("all")
		f.takeRequests()

		f.began = f.pool.Mark()
		f.wrote(a)
		u.wantObjects(a, b)
		f.wantRequests()
	})
}
