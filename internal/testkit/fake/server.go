// Package fake is a kube-apiserver in memory, for tests that run in a synctest bubble. It opens
// no socket.
//
// It answers gets, lists and watches of a few built-in resources in JSON and protobuf, reviews,
// /version and /readyz. It enforces nothing: the test says what a review answers, so the
// authorizer can disagree with the RBAC objects, as one that lags does. What a real server
// would answer is for the tests in e2e to show.
package fake

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// OwnToken is the bearer token in Config.
const OwnToken = "the-gateway's-token"

// A Server is an http.RoundTripper. Its methods may be called at any time from any goroutine.
type Server struct {
	// Every request passes through the Proxy, which counts, holds, stalls and cuts.
	proxy.Proxy
	t *testing.T

	mu      sync.Mutex    // guards the fields below
	changed chan struct{} // closed and replaced whenever a watch may have something to do

	// history[n] is the change at revision n+1. No revision before compacted can be read.
	history   []change
	compacted int
	watches   map[*watcher]bool

	unready    bool
	release    string
	tokens     map[string]authenticationv1.UserInfo
	authorizer Authorizer
	webhook    bool

	refusals    []*refusal
	stateLimit  int // if positive, how many objects of an initial state are sent
	pageSize    int // if positive, the most objects in one answer to a list that has a limit
	noBookmarks bool
}

// New returns a ready server with no objects, which knows no token and denies every review.
// Call it first in a bubble: it lets time pass after the other cleanups, so that goroutines
// which sleep between tries can end.
func New(t *testing.T) *Server {
	t.Cleanup(func() { time.Sleep(time.Minute) })
	s := &Server{
		t: t, changed: make(chan struct{}), history: make([]change, 1), watches: map[*watcher]bool{},
		release: "v1.37.2", tokens: map[string]authenticationv1.UserInfo{},
	}
	s.Deny()
	return s
}

// Config returns the configuration of a client that has OwnToken.
func (s *Server) Config() *rest.Config {
	return &rest.Config{
		Host: "http://fake.invalid", BearerToken: OwnToken,
		WrapTransport: func(http.RoundTripper) http.RoundTripper { return s },
		// rest.AnonymousClientConfig drops WrapTransport, and keeps Dial.
		Dial: s.dial,
	}
}

// Run calls run in a goroutine, with a context that logs nothing. The end of the test ends
// that context, and waits for run to return.
func Run(t *testing.T, run func(context.Context)) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { run(klog.NewContext(t.Context(), logr.Discard())) })
}

// Pass lets time pass, and all that is then due happen.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// SetReady says what /readyz answers.
func (s *Server) SetReady(ready bool) { s.edit(func() { s.unready = !ready }) }

// SetRelease says what /version answers, such as "v1.36.0".
func (s *Server) SetRelease(release string) { s.edit(func() { s.release = release }) }

// edit calls f under the lock, and then wakes the watches.
func (s *Server) edit(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	close(s.changed)
	s.changed = make(chan struct{})
}

// RoundTrip answers a request.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return s.Wrap(proxy.RoundTripperFunc(s.serve)).RoundTrip(r)
}

func (s *Server) serve(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch refused := s.refusalOf(r); {
	case refused != nil:
		return respondWithError(refused), nil
	case r.URL.Path == "/readyz" && s.unready:
		return respondWithError(apierrors.NewGenericServerResponse(http.StatusInternalServerError, "", noResource, "", "readyz check failed", 0, false)), nil
	case r.URL.Path == "/readyz":
		return respondWithJSON(http.StatusOK, "ok"), nil
	case r.URL.Path == "/version":
		return respondWithJSON(http.StatusOK, version.Info{GitVersion: s.release}), nil
	case strings.HasSuffix(r.URL.Path, "reviews"):
		return s.review(r)
	default:
		return s.read(r), nil
	}
}
