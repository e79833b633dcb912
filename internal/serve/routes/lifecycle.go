package routes

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// minDrainRate, in watches a second, lets a gateway that has few of them stop promptly.
const minDrainRate = 200

// errShuttingDown has a Retry-After, so that client-go tries again without relisting.
var errShuttingDown = func() error {
	err := apierrors.NewServiceUnavailable("this kubefan replica is shutting down")
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return err
}()

// serveHealth answers a probe, and reports whether r was one. Neither depends on
// the upstream once the server has started: an outage is when mirrors matter most.
func (s *Server) serveHealth(w http.ResponseWriter, r *http.Request) bool {
	var problem string
	switch r.URL.Path {
	case "/livez":
	case "/readyz":
		problem = s.unreadiness()
	default:
		return false
	}
	if problem != "" {
		http.Error(w, problem, http.StatusServiceUnavailable)
	} else {
		_, _ = fmt.Fprint(w, "ok")
	}
	return true
}

func (s *Server) unreadiness() string {
	if node := s.options.Node; node != nil && !s.unready.Load() {
		return node.Unreadiness()
	}
	select {
	case <-s.options.Started:
	default:
		return "reading the cluster's resources and RBAC"
	}
	switch {
	case s.unready.Load():
		return "shutting down"
	case !s.options.Warmed():
		return "filling the mirrors named by --warm and --cached-gets"
	default:
		return ""
	}
}

// FailReadiness makes /readyz fail from now on.
func (s *Server) FailReadiness() { s.unready.Store(true) }

// Drain refuses new watches and ends the open ones evenly over at most the given
// time, so that their clients do not all reach the next replica at once.
func (s *Server) Drain(over time.Duration) {
	watches := s.open.startDraining()
	if len(watches) == 0 {
		return
	}
	step := min(over/time.Duration(len(watches)), time.Second/minDrainRate)
	start := time.Now()
	for i, watch := range watches {
		time.Sleep(time.Until(start.Add(time.Duration(i) * step)))
		watch.Leave()
	}
}

// AwaitWatches returns when no watch is open or ctx ends. http.Server.Shutdown does
// not wait for those on a WebSocket.
func (s *Server) AwaitWatches(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) { return s.open.len() == 0, nil })
}

// A leaver is a watch or a bulk socket. Leave makes it end cleanly, and does not block.
type leaver interface{ Leave() }

// A watchSet holds the open watches and sockets.
type watchSet struct {
	mu       sync.Mutex // guards the fields below
	members  map[leaver]struct{}
	draining bool
}

func (s *watchSet) add(watch leaver) {
	s.mu.Lock()
	s.members[watch] = struct{}{}
	late := s.draining
	s.mu.Unlock()
	if late {
		watch.Leave()
	}
}

func (s *watchSet) remove(watch leaver) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.members, watch)
}

func (s *watchSet) len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.members)
}

func (s *watchSet) isDraining() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.draining
}

func (s *watchSet) startDraining() []leaver {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	return slices.Collect(maps.Keys(s.members))
}
