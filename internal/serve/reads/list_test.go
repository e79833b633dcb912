package reads

import (
	"testing"

	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestPagesAreOfOneRevision(t *testing.T) {
	for _, path := range []string{secrets, "/api/v1/secrets"} {
		withGateway(t, func(t *testing.T, x *fixture) {
			first := x.expect(path+"?limit=2", "list a b").List.Meta
			x.Delete(fake.Secret("c"))
			x.Put(fake.Secret("d"))

			last := x.expect(path+"?limit=1&continue="+first.Continue, "list c").List.Meta

			if *first.RemainingItemCount != 1 || last.Continue != "" || last.ResourceVersion != first.ResourceVersion {
				t.Errorf("the pages have %+v and %+v", first, last)
			}
		})
	}
}

func TestContinueTokenIsKubeAPIServers(t *testing.T) {
	withGateway(t, func(t *testing.T, x *fixture) {
		want, err := storage.EncodeContinue("/registry/secrets/default/a\x00", "/registry/secrets/default", 4)
		x.must(err)
		if got := x.expect(secrets+"?limit=1", "list a").List.Meta.Continue; got != want {
			t.Errorf("the token is %s, want %s", got, want)
		}
	})
}

func TestFilteredPageDoesNotSayHowManyRemain(t *testing.T) {
	withGateway(t, func(t *testing.T, x *fixture) {
		if meta := x.expect(secrets+"?limit=1&labelSelector=!absent", "list a").List.Meta; meta.RemainingItemCount != nil || meta.Continue == "" {
			t.Errorf("the page has %+v", meta)
		}
	})
}

func TestResourceVersionMeansWhatItDoesToKubeAPIServer(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		x.expect(secrets, "list a b c")
		x.Put(fake.Secret("d"))
		for query, want := range map[string]string{
			"resourceVersion=0&limit=1": "list a b c d",
			"resourceVersion=4":         "list a b c d",
			"resourceVersion=4&limit=9": "list a b c",
			"resourceVersion=4&limit=9&resourceVersionMatch=NotOlderThan": "list a b c d",
			"resourceVersion=4&resourceVersionMatch=Exact":                "list a b c",
			"resourceVersion=3&resourceVersionMatch=Exact":                "upstream's 200", // before the journal
			"resourceVersion=99": "504",
		} {
			x.expect(secrets+"?"+query, want)
		}
	})
}

func TestListThatIsProvenByComparisonHasPagesOfItsRevision(t *testing.T) {
	withGateway(t, func(t *testing.T, x *fixture) {
		x.expect(secrets, "list a b c")
		x.WriteElsewhere()

		first := x.expect(secrets+"?limit=2", "list a b").List.Meta
		x.WriteElsewhere()
		second := x.expect(secrets+"?limit=2&continue="+first.Continue, "list c").List.Meta

		if probes := x.Count(proxy.IsProbe); first.ResourceVersion != "5" || second.ResourceVersion != "5" || probes > 0 {
			t.Errorf("the pages are at %s and %s after %d probes, want 5 and none", first.ResourceVersion, second.ResourceVersion, probes)
		}
	})
}

func TestListThatIsForwardedAfterABarrierIsNotASecondConsistentRead(t *testing.T) {
	withBudget(t, 1, func(t *testing.T, x *fixture) {
		x.expect(secrets, "list a b c")
		x.WriteElsewhere()

		x.expect(secrets+"?labelSelector=a", "upstream's 200")

		if got, want := x.Last(proxy.Any).URL.RawQuery, "labelSelector=a&resourceVersion=5&resourceVersionMatch=NotOlderThan"; got != want {
			t.Errorf("it was forwarded with %q, want %q", got, want)
		}
	})
}
