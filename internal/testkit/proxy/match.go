package proxy

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// A Match selects requests by their method, URL and header. It must not read the body.
type Match func(*http.Request) bool

// Any matches every request.
func Any(*http.Request) bool { return true }

// IsWatch matches a watch, whether or not it asks for a WebSocket.
func IsWatch(r *http.Request) bool {
	watching, err := strconv.ParseBool(r.URL.Query().Get("watch"))
	return err == nil && watching
}

// IsUpgrade matches a request for another protocol, such as WebSocket.
func IsUpgrade(r *http.Request) bool { return r.Header.Get("Upgrade") != "" }

// IsProbe matches the short watches with which kubefan proves a mirror or a cache fresh.
func IsProbe(r *http.Request) bool {
	return IsWatch(r) && r.URL.Query().Get("timeoutSeconds") == "3"
}

// UnescapedURI returns a request's path and query as a test would write them, such as
// "/api/v1/secrets?labelSelector=color in (red,blue)".
func UnescapedURI(r *http.Request) string {
	uri, err := url.QueryUnescape(r.URL.RequestURI())
	if err != nil {
		return r.URL.RequestURI()
	}
	return uri
}

// PathHas matches a request whose method and path, as in "GET /api/v1/secrets", contain
// every one of the parts.
func PathHas(parts ...string) Match {
	return func(r *http.Request) bool {
		for _, part := range parts {
			if !strings.Contains(r.Method+" "+r.URL.Path, part) {
				return false
			}
		}
		return true
	}
}
