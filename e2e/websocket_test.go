package e2e

import (
	"encoding/base64"
	"net/http"
	"testing"
)

const subprotocols = "Sec-WebSocket-Protocol"

func (p pair) watchOverWebSocket(t testing.TB, r request, from source) streamPair {
	t.Helper()
	return p.watchWith(t, (*endpoint).watchOverWebSocket, r, from)
}

func tokenSubprotocol(token string) string {
	return "base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(token))
}

func TestWebSocketWatchSendsOneEventAMessage(t *testing.T) {
	t.Parallel()
	p := shared.pair(t, overHTTP1(cluster.Admin()))
	eachCollection(t, p, func(t *testing.T, c collection) {
		p.settle(t, c.path, c.add(t, "a", "b"))
		var open []streamPair
		for _, f := range currentForms {
			for _, r := range []request{streamingListOf(c.path, anyVersion), streamingListOf(c.path)} {
				w := p.watchOverWebSocket(t, r.in(f), fromMirror)
				w.expect(t, "ADDED a", "ADDED b", endOfState)
				open = append(open, w)
			}
		}

		touch(t, c.object("a"))
		remove(t, c.object("b"))
		for _, w := range open {
			w.expect(t, "MODIFIED a", "DELETED b")
		}
	})
}

func TestWebSocketWatchClosesNormally(t *testing.T) {
	t.Parallel()
	p := shared.pair(t, overHTTP1(cluster.Admin()))

	p.watchOverWebSocket(t, watchOf(fixtureWidgets, futureVersion, "timeoutSeconds=1"), fromMirror).expectEnd(t)

	tooOld := p.watchOverWebSocket(t, watchOf(fixtureWidgets, ancientVersion), fromEither)
	tooOld.expect(t, "ERROR 410")
	tooOld.expectEnd(t)
}

func TestWebSocketWatchTakesItsTokenFromASubprotocol(t *testing.T) {
	t.Parallel()
	const plain = "base64.binary.k8s.io"
	reader, subject := newServiceAccount(t, newNamespace(t))
	grant(t, fixtures, subject, allow("watch", "configmaps"), allow("watch", "events"))
	token := tokenSubprotocol(reader.BearerToken)
	p := shared.pair(t, overHTTP1(cluster.Anonymous()))

	for _, tc := range []struct {
		name, resource, version string
		offered                 []string
		from                    source
		status                  int
	}{
		{"mirrored", "configmaps", "0", []string{token, plain}, fromMirror, http.StatusSwitchingProtocols},
		{"consistent", "configmaps", "", []string{plain, token}, fromMirror, http.StatusSwitchingProtocols},
		{"forwarded", "events", "0", []string{token, plain}, fromUpstream, http.StatusSwitchingProtocols},
		{"not granted", "secrets", "0", []string{token, plain}, fromEither, http.StatusForbidden},
		{"no token", "configmaps", "0", []string{plain}, fromUpstream, http.StatusForbidden},
		{"wrong token", "configmaps", "0", []string{tokenSubprotocol("wrong"), plain}, fromEither, http.StatusUnauthorized},
		{"token alone", "configmaps", "0", []string{token}, fromEither, http.StatusUnauthorized},
		{"two tokens", "configmaps", "0", []string{token, token, plain}, fromEither, http.StatusUnauthorized},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := watchOf(corePath(fixtures, tc.resource), version(tc.version)).withHeader(subprotocols, tc.offered...)
			w := p.watchOverWebSocket(t, r, tc.from)
			if w.gateway.expectStatus(t, tc.status); tc.status == http.StatusSwitchingProtocols {
				w.expect(t, "ADDED a")
			}
		})
	}
}
