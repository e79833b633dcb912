package mirror

import (
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

func TestStalledSubscriptionDelaysNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 1000
		f := newFixture(t)
		f.Trim(limit)
		stalled, reading := f.watch(f.everything, firstRV), f.watch(f.everything, firstRV)
		received := make(chan string, 1)
		go func() { _ = reading.follow(func(e Event) { received <- e.Object.Name }) }()
		defer f.Close(io.EOF)

		start := time.Now()
		for _, name := range numbered(500) {
			f.write(name)
			if got := <-received; got != name {
				t.Fatalf("received %q, want %q", got, name)
			}
		}
		if took, size := time.Since(start), f.Stats().JournalSize; took > 0 || size > limit {
			t.Errorf("the writes took %v and left a journal of %d bytes", took, size)
		}
		if got, err := stalled.names(); len(got) > 0 || !apierrors.IsResourceExpired(err) || stalled.wakes.Load() != 1 {
			t.Errorf("the stalled subscription was woken %d times and read %q, %v", stalled.wakes.Load(), got, err)
		}
	})
}

func TestIdleSubscriptionNeverExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.Trim(0)
		quiet := newSelector(t, "", "", "metadata.name=quiet")
		woken, polled := f.watch(quiet, firstRV), f.watch(quiet, firstRV)
		for _, name := range numbered(100) {
			f.write(name)
			time.Sleep(JournalAge)
		}
		if got, err := polled.names(); len(got) > 0 || err != nil || polled.Progress() != f.RV() {
			t.Errorf("read %q, %v, and got to %d of %d", got, err, polled.Progress(), f.RV())
		}

		f.write("quiet")
		if got, err := woken.names(); !slices.Equal(got, []string{"quiet"}) || err != nil || woken.wakes.Load() != 1 {
			t.Errorf("woken %d times, and read %q, %v", woken.wakes.Load(), got, err)
		}
	})
}

func TestSubscriptionAheadOfTheMirrorSkipsWhatItsClientHas(t *testing.T) {
	f := newFixture(t)
	w := f.watch(f.everything, firstRV+2)
	f.write("had")
	if w.wakes.Load() > 0 || w.Progress() > f.RV() {
		t.Errorf("woken %d times, and at %d of %d", w.wakes.Load(), w.Progress(), f.RV())
	}
	f.write("had too", "new")
	if got, err := w.names(); !slices.Equal(got, []string{"new"}) || err != nil {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestSubscriptionGetsItsLastEventsAndThenTheFirstReasonForClosing(t *testing.T) {
	f := newFixture(t)
	w := f.watch(f.everything, firstRV)
	f.write("x", "y")
	f.Close(io.EOF)
	f.Close(errors.New("too late"))
	if got, err := w.names(); !slices.Equal(got, []string{"x", "y"}) || !errors.Is(err, io.EOF) {
		t.Errorf("read %q, %v", got, err)
	}
}

// This would deadlock if wake were called under the mirror's lock.
func TestWakeMayUseTheMirror(t *testing.T) {
	f := newFixture(t)
	var seen []uint64
	_, err := f.Subscribe(f.everything, firstRV, func() {
		f.Trim(DefaultJournalSize)
		seen = append(seen, f.RV())
	})
	check(t, err)
	f.write("x")
	f.Close(io.EOF)
	if want := []uint64{firstRV + 1, firstRV + 1}; !slices.Equal(seen, want) {
		t.Errorf("woken at %d, want %d", seen, want)
	}
}

func TestDispatchDoesNotLookAtUnrelatedSubscriptions(t *testing.T) {
	for name, selectorOf := range map[string]func(id string) *selector.Selector{
		"namespace":             func(id string) *selector.Selector { return newSelector(t, id, "", "") },
		"namespace by field":    func(id string) *selector.Selector { return newSelector(t, "", "", "metadata.namespace="+id) },
		"namespace and a label": func(id string) *selector.Selector { return newSelector(t, id, "app=web", "") },
		"name":                  func(id string) *selector.Selector { return newSelector(t, "", "", "metadata.name="+id) },
		"node":                  func(id string) *selector.Selector { return newSelector(t, "", "app=web", "spec.nodeName="+id) },
		"label":                 func(id string) *selector.Selector { return newSelector(t, "", "shard="+id, "") },
		"one of two values":     func(id string) *selector.Selector { return newSelector(t, "", "shard in ("+id+",none)", "") },
		"the rarer label":       func(id string) *selector.Selector { return newSelector(t, "", "app=web,shard="+id, "") },
	} {
		f := newFixture(t)
		var watchers []*watcher
		for _, id := range numbered(100) {
			w := f.watch(selectorOf(id), firstRV)
			// It stays where it was filed, and now matches whatever dispatch shows it.
			w.selector = f.everything
			watchers = append(watchers, w)
		}

		f.put(newObject("7", "7", firstRV+1, "7", selector.Term{Key: "app", Value: "web"}, selector.Term{Key: "shard", Value: "7"}))
		var lookedAt []int
		for id, w := range watchers {
			if w.wakes.Load() > 0 {
				lookedAt = append(lookedAt, id)
			}
		}
		// The first to subscribe could not tell which of its labels is the common one.
		if !slices.Equal(lookedAt, []int{7}) && !slices.Equal(lookedAt, []int{0, 7}) {
			t.Errorf("by %s: a change for subscription 7 looked at %d", name, lookedAt)
		}
	}
}
