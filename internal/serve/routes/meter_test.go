package routes

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func (m *Meter) chargeOnce(name string, q quantity, amount int) {
	a := m.open(name)
	defer a.close()
	a.charge(q, amount)
}

func (m *Meter) names(n int) (names []string) {
	_, _, heaviest := m.Heaviest(n)
	for _, c := range heaviest {
		names = append(names, c.User)
	}
	return names
}

func TestACallerIsHeavyByWatchesRequestsOrBytes(t *testing.T) {
	m := newMeter()
	m.open("watcher").addWatches(8)
	m.chargeOnce("poller", chargeRequests, 7000)
	m.chargeOnce("lister", chargeBytes, 9_000_000)
	light := m.open("light")
	light.addWatches(2)
	light.charge(chargeRequests, 3000)
	light.charge(chargeBytes, 1_000_000)

	if got, want := m.names(3), []string{"lister", "watcher", "poller"}; !slices.Equal(got, want) {
		t.Errorf("the heaviest are %q, want %q", got, want)
	}
	if total, active, _ := m.Heaviest(1); total.Watches != 10 || active != 4 {
		t.Errorf("%d callers have %d watches, want 4 with 10", active, total.Watches)
	}
}

func TestRatesForgetThePast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMeter()
		go m.Run(t.Context())
		m.chargeOnce("once", chargeRequests, 1000)
		for range 45 {
			time.Sleep(time.Second / 2)
			m.chargeOnce("steady", chargeRequests, 3)
			time.Sleep(time.Second / 2)
		}
		if _, _, got := m.Heaviest(2); len(got) != 1 || got[0].User != "steady" || got[0].RequestsPerSecond != 3 {
			t.Errorf("the heaviest are %+v, want only steady, at 3 requests a second", got)
		}
	})
}

func TestACrowdNeitherGrowsTheMeterNorHidesAnOpenAccount(t *testing.T) {
	m := newMeter()
	m.chargeOnce("open", chargeRequests, 1)
	m.open("open").addWatches(1)
	for i := range 3 * maxIdleAccounts {
		m.chargeOnce(strconv.Itoa(i)+strings.Repeat("x", 2*maxAccountName), chargeRequests, 1)
	}
	if names := m.names(3 * maxIdleAccounts); len(names) != maxIdleAccounts+1 || names[0] != "open" || len(names[1]) != maxAccountName {
		t.Errorf("there are %d accounts, first %q; want %d, first the open one, and no name above %d bytes", len(names), names[:2], maxIdleAccounts+1, maxAccountName)
	}
}
