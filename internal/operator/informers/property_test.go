package informers

import (
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/testkit/property"
)

// A selection of two overlapping terms meets random writes, stalls, relists and handovers. Since
// every write is reported to the pool, each read must equal the server's state. The handler must get
// each object's states in order, and end up with the server's state too.
//
// With other seeds, about one case in a thousand meets one of the bugs whose tests are skipped in
// handover_test.go and writes_test.go.
func TestReadsAndHandlersStayRightWhateverTheInformersDo(t *testing.T) {
	var (
		names     = rapid.SampledFrom([]string{"a", "b"})
		labelSets = rapid.SampledFrom([]string{"", "tier=web", "team=a", "tier=web,team=a"})
		filters   = rapid.SampledFrom([]string{"tier=web", "team=a", "all"})
	)
	property.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			f := startPool(t)
			defer f.stop()
			u := f.use("tier=web", "team=a")
			var wide *user
			selected := map[string]*corev1.Secret{}

			t.Repeat(map[string]func(*rapid.T){
				"put": func(t *rapid.T) {
					secret := f.wrote(f.put(names.Draw(t, "name"), labelSets.Draw(t, "labels")))
					if selected[secret.Name] = secret; len(secret.Labels) == 0 {
						delete(selected, secret.Name)
					}
				},
				"delete": func(t *rapid.T) {
					name := names.Draw(t, "name")
					f.delete(name)
					f.wroteWithNoResult(name)
					delete(selected, name)
				},
				"pause":  func(t *rapid.T) { f.pause(filters.Draw(t, "filter")) },
				"resume": func(t *rapid.T) { f.resume(filters.Draw(t, "filter")) },
				"relist": func(t *rapid.T) { f.expire(filters.Draw(t, "filter")) },
				"wait":   func(*rapid.T) { advance(probeTime) },
				"start or stop a wider selection": func(*rapid.T) {
					if wide == nil {
						wide = f.use("all")
					} else {
						wide.Stop()
						wide = nil
					}
				},
				"read": func(*rapid.T) { u.wantObjects(slices.Collect(maps.Values(selected))...) },
				"":     func(*rapid.T) { advance(0) },
			})

			f.edit(func() { clear(f.paused) })
			advance(2 * longEnough)
			want := slices.Collect(maps.Values(selected))
			u.wantObjects(want...)
			wantEqual(t, "the handler's objects", replay(t, u.takeEvents()), statesOf(want...))
		})
	})
}

// replay returns the states that a handler is left with. It fails if the events make no sense in
// their order.
func replay(t testingT, events []string) []string {
	states, newest := map[string]string{}, map[string]revision{}
	for n, event := range events {
		verb, state, _ := strings.Cut(event, " ")
		name, resourceVersion, _ := strings.Cut(state, "@")
		if _, present := states[name]; present == (verb == "add") {
			t.Fatalf("event %d does not follow from those before it: %q", n, events)
		}
		if verb == "delete" {
			delete(states, name)
			continue
		}
		if parseRevision(resourceVersion) <= newest[name] {
			t.Fatalf("event %d repeats a state or goes back: %q", n, events)
		}
		states[name], newest[name] = state, parseRevision(resourceVersion)
	}
	return slices.Sorted(maps.Values(states))
}
