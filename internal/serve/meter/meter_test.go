package meter

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func (m *Meter) chargeOnce(name string, q Quantity, amount int) {
	a := m.Open(name)
	defer a.Close()
	a.Charge(q, amount)
}

func (m *Meter) names(n int) (names []string) {
	_, _, heaviest := m.Heaviest(n)
	for _, c := range heaviest {
		names = append(names, c.User)
	}
	return names
}

func TestACallerIsHeavyByWatchesRequestsOrBytes(t *testing.T) {
	m := New()
	m.Open("watcher").AddWatches(8)
	m.chargeOnce("poller", Requests, 7000)
	m.chargeOnce("lister", Bytes, 9_000_000)
	light := m.Open("light")
	light.AddWatches(2)
	light.Charge(Requests, 3000)
	light.Charge(Bytes, 1_000_000)

	if got, want := m.names(3), []string{"lister", "watcher", "poller"}; !slices.Equal(got, want) {
		t.Errorf("the heaviest are %q, want %q", got, want)
	}
	if total, active, _ := m.Heaviest(1); total.Watches != 10 || active != 4 {
		t.Errorf("%d callers have %d watches, want 4 with 10", active, total.Watches)
	}
}

func TestRatesForgetThePast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New()
		go m.Run(t.Context())
		m.chargeOnce("once", Requests, 1000)
		for range 45 {
			time.Sleep(time.Second / 2)
			m.chargeOnce("steady", Requests, 3)
			time.Sleep(time.Second / 2)
		}
		if _, _, got := m.Heaviest(2); len(got) != 1 || got[0].User != "steady" || got[0].RequestsPerSecond != 3 {
			t.Errorf("the heaviest are %+v, want only steady, at 3 requests a second", got)
		}
	})
}

func TestACrowdNeitherGrowsTheMeterNorHidesAnOpenAccount(t *testing.T) {
	m := New()
	m.chargeOnce("open", Requests, 1)
	m.Open("open").AddWatches(1)
	for i := range 3 * maxIdle {
		m.chargeOnce(strconv.Itoa(i)+strings.Repeat("x", 2*maxNameSize), Requests, 1)
	}
	if names := m.names(3 * maxIdle); len(names) != maxIdle+1 || names[0] != "open" || len(names[1]) != maxNameSize {
		t.Errorf("there are %d accounts, first %q; want %d, first the open one, and no name above %d bytes", len(names), names[:2], maxIdle+1, maxNameSize)
	}
}
