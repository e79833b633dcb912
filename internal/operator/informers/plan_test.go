package informers

import (
	"fmt"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

func TestOnlyTermsThatNoOtherCoversGetAnInformer(t *testing.T) {
	transforming := &Policy{Transform: func(object any) (any, error) { return object, nil }}
	type want struct {
		form   Form
		policy *Policy
		filter string
	}
	typed := func(filter string) want { return want{Typed, plainPolicy, filter} }
	for name, c := range map[string]struct {
		first, second want
		watches       []string
	}{
		"the same filter":            {typed("tier=web"), typed("tier==web"), []string{"tier=web"}},
		"narrower labels":            {typed("tier"), typed("tier=web"), []string{"tier"}},
		"one namespace of all":       {typed("all"), typed("ns:a"), []string{"all"}},
		"a field of whole objects":   {typed("all"), typed("field:type=tls"), []string{"all"}},
		"metadata of whole objects":  {typed("all"), want{Metadata, plainPolicy, "all"}, []string{"all"}},
		"ownership under any policy": {want{Typed, transforming, "all"}, want{Ownership, plainPolicy, "all"}, []string{"all"}},
		"a filter that selects none": {typed("tier=db"), typed("tier=web tier=db"), []string{"tier=db"}},

		"overlapping labels":             {typed("tier=web"), typed("team=a"), []string{"team=a", "tier=web"}},
		"different namespaces":           {typed("ns:a"), typed("ns:b"), []string{"ns:a", "ns:b"}},
		"typed and unstructured":         {typed("all"), want{Unstructured, plainPolicy, "all"}, []string{"all", "all"}},
		"different policies":             {want{Typed, transforming, "all"}, typed("tier=web"), []string{"all", "tier=web"}},
		"whole objects beside metadata":  {want{Metadata, plainPolicy, "all"}, typed("tier=web"), []string{"all", "tier=web"}},
		"labels that ownership drops":    {want{Ownership, plainPolicy, "all"}, want{Ownership, plainPolicy, "tier=web"}, []string{"all", "tier=web"}},
		"a field that metadata lacks":    {want{Metadata, plainPolicy, "all"}, want{Metadata, plainPolicy, "field:type=tls"}, []string{"all", "field:type=tls"}},
		"a field that a transform hides": {want{Typed, transforming, "all"}, want{Typed, transforming, "field:type=tls"}, []string{"all", "field:type=tls"}},
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				f.useAs(c.first.form, c.first.policy, c.first.filter)
				second := f.useAs(c.second.form, c.second.policy, c.second.filter)
				f.wantWatches(c.watches...)
				if !second.HasSynced() {
					t.Error("the second selection has not synced")
				}
			})
		})
	}
}

func TestCoveredTermGetsTheEventsOfItsOwnFilterWithNoRequest(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		tls := func(s *corev1.Secret) { s.Type = "tls" }
		existing := f.put("a/existing", "tier=web", tls)
		f.put("b/other-namespace", "tier=web", tls)
		f.put("a/other-type", "tier=web")
		f.put("a/entering", "tier=db", tls)
		f.use("all")
		f.takeRequests()

		u := f.use("ns:a tier=web field:type=tls")
		u.wantEvents(added(existing))
		entering := f.put("a/entering", "tier=web", tls)
		f.put("a/existing", "tier=db", tls)
		f.delete("a/other-type")

		u.wantEvents(added(entering), deleted(existing))
		u.wantObjects(entering)
		f.wantRequests()
	})
}

func TestObjectThatLeavesASharedFilterIsReportedAsTheServerWould(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.put("a", "tier=web")
		f.use("all")
		var last any
		f.use("tier=web").handle(cache.ResourceEventHandlerFuncs{DeleteFunc: func(object any) { last = object }})

		left := f.put("a", "tier=db")
		synctest.Wait()

		if got, ok := last.(*corev1.Secret); !ok || got.Labels["tier"] != "web" || got.ResourceVersion != left.ResourceVersion {
			t.Errorf("the handler got %v, want the old labels at revision %s", last, left.ResourceVersion)
		}
	})
}

func TestTransformDoesNotChangeWhatIsSelectedOrWhoOwnsIt(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		stripping := &Policy{Transform: func(object any) (any, error) {
			object.(Object).SetLabels(nil)
			object.(Object).SetOwnerReferences(nil)
			return object, nil
		}}
		a := f.put("a", "tier=web", func(s *corev1.Secret) { s.OwnerReferences = []metav1.OwnerReference{{Name: "owner"}} })
		f.useAs(Typed, stripping, "all")
		narrow := f.useAs(Typed, stripping, "tier=web")
		collector := f.useAs(Ownership, plainPolicy, "all")

		f.wantWatches("all")
		narrow.wantObjects(a)
		if got := narrow.get("a").GetLabels(); got != nil {
			t.Errorf("a reader sees the labels %v, which the transform removed", got)
		}
		if got := collector.get("a").GetOwnerReferences(); len(got) != 1 {
			t.Errorf("the Ownership form has the owners %v, want the server's one", got)
		}
	})
}

func TestEachUserOfASharedInformerGetsItsOwnForm(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.put("a", "")
		whole, metadata := f.useAs(Unstructured, plainPolicy, "all"), f.useAs(Metadata, plainPolicy, "all")

		f.wantWatches("all")
		if got := FormOf(whole.get("a")); got != Unstructured {
			t.Errorf("got a %s object, want an unstructured one", got)
		}
		if got := metadata.get("a"); FormOf(got) != Metadata || got.GetObjectKind().GroupVersionKind() != secretKind {
			t.Errorf("got %#v, want the metadata of a Secret", got)
		}
	})
}

func TestNewTermsReportOnlyTheDifference(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		leaves, stays, enters := f.put("leaves", "tier=web"), f.put("stays", "tier=web,team=a"), f.put("enters", "team=a")
		u := f.use("tier=web")
		u.wantEventsInAnyOrder(added(leaves), added(stays))

		f.pause("team=a")
		u.SetTerms(termsOf(plainPolicy, "team=a"))
		u.wantEvents() // until the new term is listed, either object might stay
		f.resume("team=a")

		u.wantEventsInAnyOrder(deleted(leaves), added(enters))
		f.wantWatches("team=a")
	})
}

func TestStatusNamesEachInformerAndItsUsers(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.put("a", "tier=web")
		f.refuse("team=a", errForbidden)
		f.use("tier")
		f.use("tier=web")
		f.use("team=a")

		var got []string
		for _, s := range f.pool.Status() {
			got = append(got, fmt.Sprintf("%s: objects=%d users=%v synced=%t failing=%t", s.Filter, s.Objects, s.Users, s.Synced, s.Err != nil))
		}
		wantEqual(t, "status", got, []string{
			"labels team=a: objects=0 users=[team=a] synced=false failing=true",
			"labels tier: objects=1 users=[tier tier=web] synced=true failing=false",
		})
	})
}
