package view

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// sharedMembers are Members that several clients read with one credential.
type sharedMembers struct {
	*Members
	t          *testing.T
	replicated bool
}

func withMembers(t *testing.T, test func(*testing.T, *sharedMembers)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, &sharedMembers{Members: NewMembers(selector.MetadataOnly), t: t}) })
}

func (m *sharedMembers) put(name string, rv uint64) {
	o, err := wire.JSON.Parse(fmt.Appendf(nil, `{"metadata":{"name":%q,"resourceVersion":"%d"}}`, name, rv), selector.MetadataOnly)
	must(m.t, err)
	must(m.t, m.Put(o))
}

func (m *sharedMembers) source(verb string, read Read) feed.Source {
	read.Info, read.Caller = &request.RequestInfo{Verb: verb}, &access.Caller{}
	source, err := NewMemberSource(read, func(context.Context, feed.Freshness) (MemberState, error) {
		return MemberState{Members: m.Members, Version: m.Version(), Replicated: m.replicated}, nil
	})
	must(m.t, err)
	return source
}

// list returns the resourceVersion of a list.
func (m *sharedMembers) list(read Read) uint64 {
	source := m.source("list", read)
	must(m.t, source.WaitFresh(m.t.Context(), feed.Freshness{}))
	snapshot, err := source.Snapshot(selector.Everything, feed.Freshness{})
	must(m.t, err)
	return snapshot.ResourceVersion
}

// expectResume takes the changes that a watch from rv begins with, such as "ADDED a", or "410".
func (m *sharedMembers) expectResume(read Read, rv uint64, want ...string) {
	m.t.Helper()
	got := []string{"410"}
	s, err := m.source("watch", read).Resume(m.t.Context(), selector.Everything, feed.Freshness{Match: feed.Exact, RV: rv}, func() {})
	if !apierrors.IsResourceExpired(err) {
		must(m.t, err)
		events, _, _ := s.Read(make([]mirror.Event, 0, 10), time.Now())
		got = nil
		for _, e := range events {
			got = append(got, fmt.Sprint(e.Type, " ", e.Object.Name))
		}
	}
	if !slices.Equal(got, want) {
		m.t.Errorf("the watch from %d gave %q, want %q", rv, got, want)
	}
}

var (
	clientA = Read{Connection: "a"}
	clientB = Read{Connection: "b"}
)

func TestWatchOfMembersOnlyContinuesAListWithTheSameSelectors(t *testing.T) {
	withMembers(t, func(_ *testing.T, m *sharedMembers) {
		m.put("a", 10)
		m.expectResume(clientA, 10, "410")

		rv := m.list(clientA)
		m.put("older", 5)
		m.expectResume(Read{Selectors: "other"}, rv, "410")
		m.expectResume(clientA, rv, "ADDED older")
		m.expectResume(clientA, rv, "410")
	})
}

func TestClientThatResumesOnAnothersListMissesNothing(t *testing.T) {
	withMembers(t, func(t *testing.T, m *sharedMembers) {
		m.put("a", 10)
		rv := m.list(clientA)
		m.expectResume(clientA, rv) // and then it disconnects
		time.Sleep(2 * listLifetime)

		m.put("older", 5)
		must(t, m.Remove("a"))
		if again := m.list(clientB); again != rv {
			t.Fatalf("the second list is at %d, and this test needs it at %d", again, rv)
		}

		m.expectResume(clientA, rv, "ADDED older", "DELETED a")
	})
}

func TestClientThatResumesFromAnObjectsVersionMissesNothing(t *testing.T) {
	withMembers(t, func(_ *testing.T, m *sharedMembers) {
		m.list(clientA)
		m.put("a", 10) // the last that its watch delivers
		m.put("older", 5)

		m.expectResume(clientA, m.list(clientB), "ADDED older")
	})
}

func TestVersionThatAnotherReplicaMayHaveSentIsResumedOnlyOnTheListsConnection(t *testing.T) {
	withMembers(t, func(_ *testing.T, m *sharedMembers) {
		m.replicated = true
		m.put("a", 10)
		rv := m.list(clientB)
		m.expectResume(clientA, rv, "410")
		m.expectResume(clientB, rv)

		m.Advance(m.Version().Position, 11) // which is no object's
		m.expectResume(clientA, m.list(clientB))
	})
}

func TestVersionAdvancesOnlyForTheStateThatWasProven(t *testing.T) {
	withMembers(t, func(t *testing.T, m *sharedMembers) {
		expect := func(rv uint64, reused bool) {
			t.Helper()
			if v := m.Version(); v.ResourceVersion != rv || v.IsReused() != reused {
				t.Errorf("the version is %+v, want %d with IsReused %v", v, rv, reused)
			}
		}
		m.put("a", 10)
		proven := m.Version().Position
		m.put("older", 5)

		m.Advance(proven, 20)
		expect(10, true)
		m.Advance(m.Version().Position, 20)
		expect(20, false)
		m.Advance(m.Version().Position, 15)
		expect(20, false)
		must(t, m.Replace(nil, 3)) // after a restore of etcd
		expect(3, false)
	})
}

func TestListOfMembersHasNoLaterPage(t *testing.T) {
	if _, err := NewMemberSource(Read{LaterPage: true}, nil); !apierrors.IsResourceExpired(err) {
		t.Errorf("got %v, want 410", err)
	}
}
