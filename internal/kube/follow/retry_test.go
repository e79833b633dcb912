package follow

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// A server fails on cue, in the ways that a real one cannot be made to in a test's time.
// A new watch has no events to catch up on, as after an etcd restore.
type server struct {
	mu       sync.Mutex // guards the fields below
	names    []string
	refusal  error
	requests int
	watch    *watch.RaceFreeFakeWatcher
}

func (s *server) List(_ context.Context, options metav1.ListOptions) (*corev1.ConfigMapList, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.requests++; s.refusal != nil {
		return nil, s.refusal
	}
	list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.requests)}}
	if options.ResourceVersion == "0" {
		return list, nil // any state will do, however old
	}
	for _, name := range s.names {
		list.Items = append(list.Items, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	return list, nil
}

func (s *server) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.requests++; s.refusal != nil {
		return nil, s.refusal
	}
	s.watch = watch.NewRaceFreeFake()
	return s.watch, nil
}

func (s *server) do(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (r *record) wantAfter(t *testing.T, pause time.Duration, want ...string) {
	t.Helper()
	time.Sleep(pause)
	synctest.Wait()
	if got := r.names(); !slices.Equal(got, want) {
		t.Errorf("after %v, has %q, want %q", pause, got, want)
	}
}

var errForbidden = apierrors.NewForbidden(corev1.Resource("configmaps"), "", errors.New("no rule allows it"))

func TestListsAgainHoweverAWatchEnds(t *testing.T) {
	for name, status := range map[string]*apierrors.StatusError{
		"silently":   nil, // which is how client-go reports a lost connection
		"expired":    apierrors.NewResourceExpired("too old"),
		"overloaded": apierrors.NewTooManyRequests("try later", 1),
		"broken":     apierrors.NewInternalError(errors.New("storage")),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &server{names: []string{"gone", "kept"}}
				r := start(t, s, "")
				r.wantAfter(t, time.Minute, "gone", "kept")

				s.do(func() {
					s.names = []string{"kept", "restored"}
					if status != nil {
						s.watch.Error(&status.ErrStatus)
					} else {
						s.watch.Stop()
					}
				})
				r.wantAfter(t, time.Second, "kept", "restored")
				r.wantStarts(t, 1)
			})
		})
	}
}

func TestReturnsWithinASecondOfTheServer(t *testing.T) {
	for name, outage := range map[string]struct {
		refusal error
		lasts   time.Duration
	}{
		"away":       {syscall.ECONNREFUSED, 10 * time.Minute},
		"overloaded": {apierrors.NewTooManyRequests("try later", 1), 10 * time.Minute},
		// A kube-apiserver that is starting has yet to read its RBAC rules.
		"starting": {errForbidden, 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// An earlier, long refusal must leave no trace.
				s := &server{names: []string{"before"}, refusal: errForbidden}
				r := start(t, s, "")
				r.wantAfter(t, time.Hour)
				s.do(func() { s.refusal = nil })
				r.wantAfter(t, time.Minute, "before")

				s.do(func() { s.refusal = outage.refusal; s.watch.Stop() })
				r.wantAfter(t, outage.lasts, "before")
				s.do(func() { s.refusal, s.names = nil, []string{"after"} })
				r.wantAfter(t, time.Second, "after")
			})
		})
	}
}

func TestAsksRarelyWhileForbidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{refusal: errForbidden}
		start(t, s, "")
		time.Sleep(time.Hour)
		s.do(func() {
			if s.requests > 180 {
				t.Errorf("asked %d times in an hour", s.requests)
			}
		})
	})
}

func TestAServerThatIsAwayDoesNotCountAsStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &server{refusal: syscall.ECONNREFUSED}, "")
		time.Sleep(time.Minute)
		r.wantStarts(t, 0)
	})
}

func TestBookmarksAreNotObjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{names: []string{"a"}}
		r := start(t, s, "")
		synctest.Wait()
		s.do(func() { s.watch.Action(watch.Bookmark, &corev1.ConfigMap{}) })
		r.wantAfter(t, 0, "a")
	})
}
