package e2e

import (
	"net/http"
	"slices"
	"testing"

	"k8s.io/apiserver/pkg/storage"
)

func TestPagesComeFromOneSnapshotDuringWrites(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	eachCollection(t, p, func(t *testing.T, c collection) {
		want := []string{"a", "b", "c", "d", "e", "f", "g"}
		latest := c.add(t, want...)
		p.settle(t, c.path, latest)

		pages := map[form][]document{}
		for _, f := range allForms {
			first := listOf(c.path, version(latest), notOlderThan, "limit=3").in(f)
			pages[f] = []document{p.sameAtItsVersion(t, first, fromMirror).body}
		}
		for _, doomed := range []string{"d", "g"} {
			remove(t, c.object(doomed))
			touch(t, c.object("e"))
			p.settle(t, c.path, c.add(t, doomed+"-new"))
			for f, read := range pages {
				next := listOf(c.path, "limit=3", "continue="+read[len(read)-1].continueToken()).in(f)
				pages[f] = append(read, p.same(t, next, fromMirror).body)
			}
		}

		for f, read := range pages {
			var got []string
			for _, page := range read {
				got = append(got, page.names()...)
				if page.listVersion() != read[0].listVersion() {
					t.Errorf("%s: a page is at %s, the first at %s", f.name, page.listVersion(), read[0].listVersion())
				}
			}
			if last := read[len(read)-1]; !slices.Equal(got, want) || last.continueToken() != "" {
				t.Errorf("%s: read %q, then the token %q; want %q and none", f.name, got, last.continueToken(), want)
			}
		}
	})
}

// readAllPages asks the servers in turn, each with the token of the one before.
func readAllPages(t *testing.T, first request, next request, servers ...*endpoint) []string {
	t.Helper()
	var keys []string
	for i, r := 0, first; i < 20; i++ {
		page := servers[i%len(servers)].do(t, r).expectStatus(t, http.StatusOK).body
		keys = append(keys, page.keys()...)
		if page.continueToken() == "" {
			return keys
		}
		r = next.with("continue=" + page.continueToken())
	}
	t.Fatalf("%s: the pages do not end: %q", first, keys)
	return nil
}

func TestContinueTokensWorkOnEitherServer(t *testing.T) {
	p := asAdmin(t)
	eachForm(t, mirroredForms, func(t *testing.T, path string, f form) {
		// A metadata.namespace selector is left out: kube-apiserver misreads its own token there.
		for _, whole := range []request{
			listOf(path),
			listOf(path, "labelSelector=tier"),
			listOf(acrossNamespaces(path), "labelSelector=tier"),
			listOf(acrossNamespaces(path), "fieldSelector=metadata.name=a", "labelSelector=tier=web"),
			listOf("/apis/fixtures.example.com/v1/planets"),
		} {
			want := p.direct.do(t, whole.in(f)).body.keys()
			page := whole.in(f).with("limit=1")
			first := page.with(ancientVersion, notOlderThan)
			p.same(t, first, fromMirror)
			for name, servers := range map[string][]*endpoint{
				"the gateway alone":    {p.gateway},
				"the gateway first":    {p.gateway, p.direct},
				"kube-apiserver first": {p.direct, p.gateway},
			} {
				if got := readAllPages(t, first, page, servers...); !slices.Equal(got, want) {
					t.Errorf("%s, %s: read %q, want %q", page, name, got, want)
				}
			}
		}
	})
}

func TestContinueFollowsTheResourceVersionRules(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	first := p.gateway.do(t, listOf(fixtureWidgets, ancientVersion, notOlderThan, "limit=1")).body
	second := listOf(fixtureWidgets, "continue="+first.continueToken())

	p.same(t, second, fromMirror).body.expectNames(t, "b", "c", "d")
	p.same(t, second.with(anyVersion), fromMirror).body.expectNames(t, "b", "c", "d")
	p.same(t, second.with(anyVersion, "limit=1"), fromEither).expectStatus(t, http.StatusOK)
	p.same(t, second.with(version(first.listVersion())), fromUpstream).expectStatus(t, http.StatusBadRequest)
	p.same(t, second.with(anyVersion, notOlderThan), fromUpstream).expectStatus(t, http.StatusUnprocessableEntity)
	p.same(t, listOf(fixtureWidgets, "continue=nonsense"), fromUpstream).expectStatus(t, http.StatusBadRequest)
}

func TestExpiredContinueTokenIsReplaced(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	expired, err := storage.EncodeContinue("/b\x00", "/", 1)
	must(t, err)

	gone := p.same(t, listOf(fixtureWidgets, "continue="+expired), fromUpstream).expectStatus(t, http.StatusGone)

	p.same(t, listOf(fixtureWidgets, "continue="+gone.body.continueToken()), fromEither).body.expectNames(t, "c", "d")
}

// kube-apiserver loses objects here: it writes its first token relative to the
// namespace, and reads it relative to the resource.
func TestPagesOfANamespaceSelectorMissNothing(t *testing.T) {
	t.Parallel()
	p := shared.pair(t, cluster.Admin())
	c := newConfigMaps(t, p)
	last := c.add(t, "a", "b", "c")
	p.settle(t, c.path, last)
	pages := listOf("/api/v1/configmaps", "fieldSelector=metadata.namespace="+c.namespace, "limit=2")
	first := pages.with(version(last), notOlderThan)

	for _, servers := range [][2]*endpoint{{p.gateway, p.gateway}, {p.gateway, p.direct}, {p.direct, p.gateway}} {
		page := servers[0].do(t, first).body
		page.expectNames(t, "a", "b")
		p.settle(t, c.path, page.listVersion())
		servers[1].do(t, pages.with("continue="+page.continueToken())).body.expectNames(t, "c")
	}
}
