package routes

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// minDrainRate, in watches a second, lets a gateway that has few of them stop promptly.
const minDrainRate = 200

// ErrShuttingDown has a Retry-After, so that client-go tries again without relisting.
var ErrShuttingDown = func() error {
	err := apierrors.NewServiceUnavailable("this kubefan replica is shutting down")
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return err
}()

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

// Draining reports whether the server has begun to end its watches, and so refuses new ones.
func (s *Server) Draining() bool { return s.open.isDraining() }

// Track has a watch ended by Drain and waited for by AwaitWatches, until Untrack is called.
func (s *Server) Track(watch Leaver) { s.open.add(watch) }

// Untrack says that a watch has ended.
func (s *Server) Untrack(watch Leaver) { s.open.remove(watch) }

// A Leaver is a watch or a bulk socket. Leave makes it end cleanly, and does not block.
type Leaver interface{ Leave() }

// A watchSet holds the open watches and sockets.
type watchSet struct {
	mu       sync.Mutex // guards the fields below
	members  map[Leaver]struct{}
	draining bool
}

func (s *watchSet) add(watch Leaver) {
	s.mu.Lock()
	s.members[watch] = struct{}{}
	late := s.draining
	s.mu.Unlock()
	if late {
		watch.Leave()
	}
}

func (s *watchSet) remove(watch Leaver) {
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

func (s *watchSet) startDraining() []Leaver {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	return slices.Collect(maps.Keys(s.members))
}
