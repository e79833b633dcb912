package e2e

import (
	"net/http"
	"strings"
	"testing"
)

func TestGetHonoursEveryResourceVersionMode(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	eachCollection(t, p, func(t *testing.T, c collection) {
		created := c.add(t, "a")
		latest := touch(t, c.object("a"))
		p.settle(t, c.path, latest)

		for param, from := range map[string]source{
			version(""):                      fromUpstream,
			anyVersion:                       fromMirror,
			ancientVersion:                   fromMirror,
			version(created):                 fromMirror,
			version(latest):                  fromMirror,
			version(writeAnotherResource(t)): fromEither,
		} {
			for _, f := range mirroredForms {
				if got := p.same(t, getOf(c.path+"/a", param).in(f), from); got.body.get(atVersion) != latest {
					t.Errorf("%s: got %s, want the object at %s", param, got, latest)
				}
				p.same(t, getOf(c.path+"/absent", param).in(f), from).expectStatus(t, http.StatusNotFound)
			}
		}
	})
}

func TestListHonoursEveryResourceVersionMode(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	eachCollection(t, p, func(t *testing.T, c collection) {
		past := c.add(t, "a", "b", "c")
		remove(t, c.object("a"))
		latest := c.add(t, "d")
		p.settle(t, c.path, latest)
		beyond := writeAnotherResource(t)

		for _, tc := range []struct {
			name    string
			params  []string
			from    source
			want    string
			atLeast string
		}{
			{"consistent", nil, fromEither, "b c d", beyond},
			{"consistent, with a limit", []string{"limit=2"}, fromEither, "b c", beyond},
			{"any", []string{anyVersion}, fromMirror, "b c d", latest},
			{"any, spelled out", []string{anyVersion, notOlderThan}, fromMirror, "b c d", latest},
			{"any ignores a limit", []string{anyVersion, "limit=1"}, fromMirror, "b c d", latest},
			{"a version is a lower bound", []string{version(past)}, fromMirror, "b c d", latest},
			{"a compacted lower bound", []string{ancientVersion, notOlderThan}, fromMirror, "b c d", latest},
			{"a lower bound with a limit", []string{version(past), notOlderThan, "limit=2"}, fromMirror, "b c", latest},
			{"a limit that is just met", []string{version(past), notOlderThan, "limit=3"}, fromMirror, "b c d", latest},
			{"a lower bound beyond the mirror", []string{version(beyond), notOlderThan}, fromEither, "b c d", beyond},
		} {
			for _, f := range mirroredForms {
				got := p.same(t, listOf(c.path, tc.params...).in(f), tc.from).expectStatus(t, http.StatusOK).body
				got.expectNames(t, strings.Fields(tc.want)...)
				if revision(t, got.listVersion()) < revision(t, tc.atLeast) {
					t.Errorf("%s: the list is at %s, want at least %s", tc.name, got.listVersion(), tc.atLeast)
				}
			}
		}

		for _, tc := range []struct{ at, param, want string }{
			{c.start, exactly, ""},
			{past, exactly, "a b c"},
			{latest, exactly, "b c d"},
			{beyond, exactly, "b c d"},
			{past, "limit=2", "a b"}, // a limit with no match also means exactly
		} {
			for _, f := range mirroredForms {
				got := p.same(t, listOf(c.path, version(tc.at), tc.param).in(f), fromEither).body
				got.expectNames(t, strings.Fields(tc.want)...)
				if got.listVersion() != tc.at {
					t.Errorf("%s: the list is at %s, want exactly %s", tc.param, got.listVersion(), tc.at)
				}
			}
		}
	})
}

func TestWatchHonoursEveryResourceVersionMode(t *testing.T) {
	t.Parallel()
	const withoutState = "sendInitialEvents=false"
	p := asAdmin(t)
	eachCollection(t, p, func(t *testing.T, c collection) {
		past := c.add(t, "b", "a")
		latest := touch(t, c.object("b"))
		p.settle(t, c.path, latest)
		beyond := writeAnotherResource(t)
		state := []string{"ADDED a", "ADDED b"}
		markedState := []string{"ADDED a", "ADDED b", endOfState}

		var open []streamPair
		for _, tc := range []struct {
			request request
			want    []string
		}{
			{watchOf(c.path), state},
			{watchOf(c.path, withBookmarks), markedState},
			{watchOf(c.path, anyVersion), state},
			{watchOf(c.path, anyVersion, "limit=1"), state},
			{watchOf(c.path, anyVersion, withBookmarks), markedState},
			{watchOf(c.path, "sendInitialEvents=true", notOlderThan), state},
			{streamingListOf(c.path), markedState},
			{streamingListOf(c.path, anyVersion), markedState},
			{streamingListOf(c.path, ancientVersion), markedState},
			{streamingListOf(c.path, version(past)), markedState},
			{streamingListOf(c.path, version(beyond)), markedState},
			{watchOf(c.path, version(c.start)), []string{"ADDED b", "ADDED a", "MODIFIED b"}},
			{watchOf(c.path, version(past), withBookmarks), []string{"MODIFIED b"}},
			{watchOf(c.path, version(past), withoutState, notOlderThan), []string{"MODIFIED b"}},
			{watchOf(c.path, version(latest)), nil},
			{watchOf(c.path, version(beyond)), nil},
			{watchOf(c.path, withoutState, notOlderThan), nil},
			{watchOf(c.path, anyVersion, withoutState, notOlderThan), nil},
		} {
			for _, f := range mirroredForms {
				w := p.watch(t, tc.request.in(f), fromMirror)
				w.expect(t, tc.want...)
				open = append(open, w)
			}
		}

		c.add(t, "c")
		for _, w := range open {
			w.expect(t, "ADDED c")
		}
	})
}

func TestWatchFromTheFutureWaitsInSilence(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	c := newConfigMaps(t, p)
	w := p.watch(t, watchOf(c.path, futureVersion, "timeoutSeconds=2"), fromMirror)
	c.add(t, "a")
	w.expectEnd(t)
}

func TestTooOldVersionIsGone(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	for _, f := range allForms {
		p.same(t, listOf(fixtureWidgets, ancientVersion, exactly).in(f), fromEither).expectStatus(t, http.StatusGone)
		p.same(t, listOf(fixtureWidgets, ancientVersion, "limit=1").in(f), fromEither).expectStatus(t, http.StatusGone)

		w := p.watch(t, watchOf(fixtureWidgets, ancientVersion).in(f), fromEither)
		w.expect(t, "ERROR 410")
		w.expectEnd(t)
	}
}

func TestTooLargeVersionTimesOut(t *testing.T) {
	t.Parallel()
	// The second caller cannot be forwarded, so there the gateway words the error itself.
	unforwardable, _ := newCertificateUser(t, "system:masters")
	pairs := map[source]pair{
		fromEither: asAdmin(t),
		fromMirror: startGatewayThatCannotImpersonate(t).pair(t, unforwardable),
	}
	for from, p := range pairs {
		for _, f := range []form{wholeJSON, wholeProtobuf} {
			for verb, r := range map[string]request{
				"get":  getOf(fixtureConfigMaps+"/a", futureVersion),
				"list": listOf(fixtureConfigMaps, futureVersion, notOlderThan),
			} {
				t.Run(string(from)+"/"+verb+"/"+f.name, func(t *testing.T) {
					t.Parallel()
					p.same(t, r.in(f), from).expectStatus(t, http.StatusGatewayTimeout)
				})
			}
			t.Run(string(from)+"/watch/"+f.name, func(t *testing.T) {
				t.Parallel()
				w := p.watch(t, streamingListOf(fixtureConfigMaps, futureVersion).in(f), from)
				w.expect(t, "ERROR 504")
				w.expectEnd(t)
			})
		}
	}
}
