package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestRacingClaimsGetNoNameTwice(t *testing.T) {
	t.Parallel()
	const claims, rivals, deletions, seed = 2000, 4, 50, 1
	t.Log("seed", seed)
	h := newHistory(t)
	h.startRegistrar(withKubefan, &proxy.Proxy{Delay: 200 * time.Millisecond})

	// Claims that are created together want the same plural. Short names and kinds are
	// shared with other neighbours, so that many claims get some of their names.
	random := rand.New(rand.NewPCG(seed, 0))
	var racing []*NameClaim
	wanted := sets.New[string]()
	for i := range claims {
		near := func() int { return i/rivals + random.IntN(3) }
		claim := h.newClaim(fmt.Sprint(i), fmt.Sprint("group", random.IntN(2)), Names{
			Plural:     fmt.Sprint("plural", i/rivals),
			ShortNames: []string{fmt.Sprint("short", near())},
			Kind:       fmt.Sprint("Kind", near()),
		})
		racing = append(racing, claim)
		wanted.Insert(inWords(claim.Spec.Group, claim.Spec.Names)...)
	}
	created := inBackground(t, racing, func(claim *NameClaim) error { return admin.Create(t.Context(), claim.DeepCopy()) })
	undecided := racing
	must(t, h.follow("every claim has a verdict", func() bool {
		for len(undecided) > 0 && h.verdict(undecided[0].Name) != nil {
			undecided = undecided[1:]
		}
		return len(undecided) == 0
	}))
	created()
	h.checkHeld(wanted)

	// Some winners go, and their rivals race for what they held.
	winners := slices.DeleteFunc(slices.Clone(racing), func(c *NameClaim) bool { return h.verdict(c.Name).Status != metav1.ConditionTrue })[:deletions]
	wanted.Clear()
	for _, claim := range racing {
		if !slices.Contains(winners, claim) {
			wanted.Insert(inWords(claim.Spec.Group, claim.Spec.Names)...)
		}
	}
	deleted := inBackground(t, winners, func(claim *NameClaim) error { return admin.Delete(t.Context(), claim) })
	must(t, h.follow("the freed names are taken", func() bool { return len(h.claims) == claims-deletions && len(h.holders) == len(wanted) }))
	deleted()
	h.checkHeld(wanted)

	// There is one worker, so what it had left to do precedes a last claim's verdict.
	h.await(h.create("last", "other", Names{Plural: "last", Kind: "Last"}), "NoConflicts", Names{Plural: "last", Kind: "Last"})
}

// inBackground calls do for each claim, several at a time, and returns a function that waits.
func inBackground(t *testing.T, claims []*NameClaim, do func(*NameClaim) error) (wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		var group errgroup.Group
		group.SetLimit(8)
		for _, claim := range claims {
			group.Go(func() error { return do(claim) })
		}
		if err := group.Wait(); err != nil && t.Context().Err() == nil {
			t.Error(err)
		}
	}()
	wait = func() { <-done }
	t.Cleanup(wait)
	return wait
}

func (h *history) checkHeld(wanted sets.Set[string]) {
	h.t.Helper()
	if diff := cmp.Diff(sets.List(wanted), slices.Sorted(maps.Keys(h.holders))); diff != "" {
		h.t.Fatalf("names (-wanted +held):\n%s", diff)
	}
}

// stallingOnWrite lets a cache fill, and has its watches deliver nothing from the first write on.
func stallingOnWrite() *proxy.Proxy {
	p := &proxy.Proxy{}
	stall := sync.OnceFunc(func() { p.Stall(proxy.Any) })
	p.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet {
			stall()
		}
		return false
	})
	return p
}

func TestOnlyTheStockCacheHandsOutANameTwice(t *testing.T) {
	t.Parallel()
	// Both claims are in the cache when it stalls, so timing plays no part.
	race := func(options ctrl.Options) error {
		h := newHistory(t)
		a := h.create("a", "farm", Names{Plural: "ponies", Kind: "A"})
		b := h.create("b", "farm", Names{Plural: "ponies", Kind: "B"})
		h.startRegistrar(options, stallingOnWrite())
		return h.follow("both claims have a verdict", func() bool { return h.verdict(a.Name) != nil && h.verdict(b.Name) != nil })
	}
	if err := race(withKubefan); err != nil {
		t.Errorf("with kubefan's cache and client: %v", err)
	}
	twice := race(withStock)
	if twice == nil {
		t.Fatal("the stock cache and client handed out no name twice")
	}
	t.Logf("with the stock cache and client: %v", twice)
}

// await follows the history until a claim's spec has a verdict for a reason, and these names.
func (h *history) await(claim *NameClaim, reason string, accepted Names) *metav1.Condition {
	h.t.Helper()
	must(h.t, h.follow(fmt.Sprintf("%s has %s and %+v", claim.Name, reason, accepted), func() bool {
		c := h.verdict(claim.Name)
		return c != nil && c.ObservedGeneration == claim.Generation && c.Reason == reason && cmp.Equal(h.claims[claim.Name].Status.AcceptedNames, accepted)
	}))
	return h.verdict(claim.Name)
}

func (h *history) change(claim *NameClaim, edit func(*NameClaimSpec)) error {
	patch := client.MergeFrom(claim.DeepCopy())
	edit(&claim.Spec)
	return admin.Patch(h.t.Context(), claim, patch)
}

var pony = Names{Plural: "ponies", Singular: "pony", ShortNames: []string{"po"}, Kind: "Pony", ListKind: "PonyList"}

// startFarm returns a history in which one claim holds pony's names.
func startFarm(t *testing.T) (*history, *NameClaim) {
	t.Helper()
	h := newHistory(t)
	h.startRegistrar(withKubefan, &proxy.Proxy{})
	winner := h.create("winner", "farm", pony)
	h.await(winner, "NoConflicts", pony)
	return h, winner
}

func TestClaimKeepsTheNamesThatDoNotConflict(t *testing.T) {
	t.Parallel()
	h, winner := startFarm(t)
	for i, test := range []struct {
		reason           string
		wanted, accepted Names
	}{
		{"PluralConflict", Names{Plural: "po", Kind: "A"}, Names{Kind: "A"}},
		{"SingularConflict", Names{Plural: "b", Singular: "ponies", Kind: "B"}, Names{Plural: "b", Kind: "B"}},
		{"ShortNamesConflict", Names{Plural: "c", ShortNames: []string{"free", "pony"}, Kind: "C"}, Names{Plural: "c", Kind: "C"}},
		{"KindConflict", Names{Plural: "d", Kind: "PonyList"}, Names{Plural: "d"}},
		{"ListKindConflict", Names{Plural: "e", Kind: "E", ListKind: "Pony"}, Names{Plural: "e", Kind: "E"}},
	} {
		c := h.await(h.create(fmt.Sprint(i), "farm", test.wanted), test.reason, test.accepted)
		if c.Status != metav1.ConditionFalse || !strings.HasSuffix(c.Message, "is held by "+winner.Name) {
			t.Errorf("the condition is %+v, want it false and naming %s", c, winner.Name)
		}
	}
}

func TestGroupsAndPoolsAreSeparate(t *testing.T) {
	t.Parallel()
	h, _ := startFarm(t)
	h.await(h.create("elsewhere", "circus", pony), "NoConflicts", pony)
	kind := Names{Plural: "others", Kind: "ponies"}
	h.await(h.create("kind", "farm", kind), "NoConflicts", kind)
}

func TestLoserIsPromotedWhenTheWinnerGoes(t *testing.T) {
	t.Parallel()
	h, winner := startFarm(t)
	loser := h.create("loser", "farm", pony)
	h.await(loser, "ListKindConflict", Names{})

	must(t, admin.Delete(t.Context(), winner))
	if c := h.await(loser, "NoConflicts", pony); c.Status != metav1.ConditionTrue {
		t.Errorf("the condition is %+v, want it true", c)
	}
}

func TestRenamedClaimKeepsItsNameUntilTheNewOneIsFree(t *testing.T) {
	t.Parallel()
	h, winner := startFarm(t)
	horses := Names{Plural: "horses", Kind: "Horse"}
	renamed := h.create("renamed", "farm", horses)
	h.await(renamed, "NoConflicts", horses)

	must(t, h.change(renamed, func(s *NameClaimSpec) { s.Names.Plural = pony.Plural }))
	h.await(renamed, "PluralConflict", horses)

	must(t, h.change(winner, func(s *NameClaimSpec) { s.Names.Plural = "foals" }))
	h.await(renamed, "NoConflicts", Names{Plural: pony.Plural, Kind: "Horse"})
}

func TestClaimCannotTakeItsNamesToAnotherGroup(t *testing.T) {
	t.Parallel()
	h := newHistory(t)
	if err := h.change(h.create("moved", "farm", pony), func(s *NameClaimSpec) { s.Group = "circus" }); !apierrors.IsInvalid(err) {
		t.Errorf("changing the group gave %v, want Invalid", err)
	}
}
