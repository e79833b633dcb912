package bulk_test

import (
	"fmt"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// dropAsStalled ends a channel as the client's own buffer does for a stalled consumer.
func dropAsStalled(c *scriptedChannel) { c.end(apierrors.NewResourceExpired("stalled").ErrStatus) }

func TestBrokenStateIsCompletedExactlyOrEndsWith410(t *testing.T) {
	gone := []string{"ERROR 410", closed}
	for name, tc := range map[string]struct{ second, want []string }{
		"unchanged":                  {[]string{"ADDED a 8", "ADDED c 3", "ADDED d 4", "BOOKMARK 9 marker"}, []string{"ADDED d 4", "BOOKMARK 9 marker"}},
		"nothing more to it":         {[]string{"ADDED a 8", "ADDED c 3", "BOOKMARK 9 marker"}, []string{"BOOKMARK 9 marker"}},
		"one delivered has changed":  {[]string{"ADDED a 10", "ADDED c 3", "BOOKMARK 10 marker"}, gone},
		"one delivered is gone":      {[]string{"ADDED c 3", "ADDED d 4", "BOOKMARK 10 marker"}, gone},
		"one has come in between":    {[]string{"ADDED a 8", "ADDED b 10", "ADDED c 3", "BOOKMARK 10 marker"}, gone},
		"the last delivered is gone": {[]string{"ADDED a 8", "BOOKMARK 10 marker"}, gone},
		"the same, with no marker":   {[]string{"ADDED a 8"}, gone},
	} {
		for cause, interrupt := range map[string]func(*scriptedChannel){"broken socket": interruptions["broken socket"], "stall": dropAsStalled} {
			t.Run(name+"/"+cause, func(t *testing.T) {
				scripted(t, func(t *testing.T, s *script) {
					w, c := s.watch(newClient(t, s.config()), metav1.ListOptions{AllowWatchBookmarks: true})
					c.send("ADDED a 8", "ADDED c 3")
					expect(t, w, "ADDED a 8", "ADDED c 3")
					interrupt(c)
					s.resumed("").send(tc.second...)
					expect(t, w, tc.want...)
				})
			})
		}
	}
}

func TestChangeBeforeAMarkerThatIsDueIsNothingToResumeFrom(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		w, c := s.watch(newClient(t, s.config()), streaming(true))
		c.send("ADDED a 3", "MODIFIED a 9")
		expect(t, w, "ADDED a 3", "MODIFIED a 9")
		c.socket.cut()
		s.resumed("").send("ADDED a 9", "BOOKMARK 9 marker")
		expect(t, w, "ERROR 410", closed)
	})
}

func TestStateIsNotFetchedForEver(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		w, c := s.watch(newClient(t, s.config()), fromVersion("0"))
		var state []string
		for attempt := range 4 {
			if attempt > 0 {
				c = s.resumed("0")
			}
			state = append(state, fmt.Sprint("ADDED a", attempt, " 3"))
			c.send(state...)
			expect(t, w, state[attempt])
			dropAsStalled(c)
		}
		expect(t, w, "ERROR 410", closed)
	})
}

func TestTimeoutDoesNotPassABrokenStateOffAsComplete(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		w, c := s.watch(newClient(t, s.config()), metav1.ListOptions{TimeoutSeconds: new(int64(10))})
		c.send("ADDED a 3")
		expect(t, w, "ADDED a 3")
		s.down.Store(true)
		c.socket.cut()
		time.Sleep(10 * time.Second)
		expect(t, w, "ERROR 410", closed)
	})
}

func TestTimeoutOnTheServerDoesNotPassPartOfAStateOffAsComplete(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		w, c := s.watch(newClient(t, s.config()), metav1.ListOptions{TimeoutSeconds: new(int64(10))})
		c.send("ADDED a 3")
		expect(t, w, "ADDED a 3")
		time.Sleep(10 * time.Second)
		interruptions["ChannelEnded"](c)
		expect(t, w, "ERROR 410", closed)
	})
}
