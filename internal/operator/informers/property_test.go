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

// A selection of two overlapping terms meets random writes, stalls, relists and handovers. A read
// must find an object as the last write that was reported to the pool left it, or as another client
// has since. The handler must get each object's states in order, and end up with the server's state.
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
			// readable has the states that a read may find, by name. "" stands for none.
			readable := map[string][]string{"a": {""}, "b": {""}}
			changed := func(t *rapid.T, name string, secret *corev1.Secret) {
				state := ""
				if delete(selected, name); secret != nil && len(secret.Labels) > 0 {
					selected[name], state = secret, stateOf(secret)
				}
				switch {
				case rapid.Bool().Draw(t, "by another client"):
					readable[name] = append(readable[name], state)
					return
				case secret != nil:
					f.wrote(secret)
				default:
					f.wroteWithNoResult(name)
				}
				readable[name] = []string{state}
			}
			read := func(t *rapid.T) {
				listed := u.list(Query{})
				for name, want := range readable {
					var got, inList string
					if n := slices.IndexFunc(listed, func(state string) bool { return strings.HasPrefix(state, name+"@") }); n >= 0 {
						inList = listed[n]
					}
					if object := u.get(name); object != nil {
						got = stateOf(object)
					}
					if !slices.Contains(want, got) || !slices.Contains(want, inList) {
						t.Fatalf("%s: Get found %q and List %q, want one of %q", name, got, inList, want)
					}
				}
			}

			t.Repeat(map[string]func(*rapid.T){
				"put": func(t *rapid.T) {
					name := names.Draw(t, "name")
					changed(t, name, f.put(name, labelSets.Draw(t, "labels")))
				},
				"delete": func(t *rapid.T) {
					name := names.Draw(t, "name")
					f.delete(name)
					changed(t, name, nil)
				},
				"pause":                  func(t *rapid.T) { f.pause(filters.Draw(t, "filter")) },
				"let one change through": func(t *rapid.T) { f.releaseOne(filters.Draw(t, "filter")) },
				"resume":                 func(t *rapid.T) { f.resume(filters.Draw(t, "filter")) },
				"relist":                 func(t *rapid.T) { f.expire(filters.Draw(t, "filter")) },
				"wait":                   func(*rapid.T) { advance(probeTime) },
				"start or stop a wider selection": func(*rapid.T) {
					if wide == nil {
						wide = f.use("all")
					} else {
						wide.Stop()
						wide = nil
					}
				},
				"read": read,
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
