package bulk_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/bulk"
)

func (s *script) watch(client *bulk.Client, options metav1.ListOptions) (watch.Interface, *scriptedChannel) {
	s.t.Helper()
	return opened(s, func() (watch.Interface, error) {
		return client.Watch(s.t.Context(), v1alpha1.GetOperation{Resource: configMaps, Options: options})
	})
}

// resumed accepts the next watch, which must be from this resourceVersion.
func (s *script) resumed(from string) *scriptedChannel {
	s.t.Helper()
	c := s.next()
	if got := c.Selector.Options.ResourceVersion; got != from {
		s.t.Errorf("the watch resumed from %q, want %q", got, from)
	}
	return c.accept()
}

func fromVersion(rv string) metav1.ListOptions { return metav1.ListOptions{ResourceVersion: rv} }

func streaming(sendInitialEvents bool) metav1.ListOptions {
	return metav1.ListOptions{SendInitialEvents: &sendInitialEvents, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan}
}

// interruptions are the ways in which a channel ends that a client should outlive.
var interruptions = map[string]func(*scriptedChannel){
	"broken socket":    func(c *scriptedChannel) { c.socket.cut() },
	"half-open socket": func(*scriptedChannel) { time.Sleep(80 * time.Second) },
	"malformed frame": func(c *scriptedChannel) {
		_ = c.socket.Write(context.Background(), websocket.MessageBinary, []byte{0xff})
	},
	"ChannelEnded": func(c *scriptedChannel) { c.end(failure(http.StatusRequestTimeout)) },
	"429":          func(c *scriptedChannel) { c.end(failure(http.StatusTooManyRequests)) },
	"503":          func(c *scriptedChannel) { c.end(failure(http.StatusServiceUnavailable)) },
}

func TestWatchResumesOnlyWhereNothingIsLost(t *testing.T) {
	resumeAt := func(rv string) *metav1.ListOptions { return new(fromVersion(rv)) }
	for name, tc := range map[string]struct {
		options         metav1.ListOptions
		sent, delivered []string
		want            *metav1.ListOptions // nil for 410
	}{
		"from a version, before any event": {fromVersion("5"), nil, nil, resumeAt("5")},
		"after an event":                   {fromVersion("5"), []string{"ADDED a 6"}, []string{"ADDED a 6"}, resumeAt("6")},
		"after a hidden bookmark":          {fromVersion("5"), []string{"DELETED a 6", "BOOKMARK 9"}, []string{"DELETED a 6"}, resumeAt("9")},
		"before the state":                 {fromVersion("0"), nil, nil, resumeAt("0")},
		"before a streamed state":          {streaming(true), nil, nil, new(streaming(true))},
		"after the state":                  {streaming(true), []string{"ADDED a 3", "BOOKMARK 9 marker"}, []string{"ADDED a 3"}, resumeAt("9")},
		"after a state with no marker":     {fromVersion(""), []string{"ADDED a 3", "MODIFIED a 9"}, []string{"ADDED a 3", "MODIFIED a 9"}, resumeAt("9")},
		"from now, before any event":       {streaming(false), nil, nil, nil},
		"from now, after an event":         {streaming(false), []string{"ADDED a 6"}, []string{"ADDED a 6"}, resumeAt("6")},
	} {
		for cause, interrupt := range interruptions {
			t.Run(name+"/"+cause, func(t *testing.T) {
				scripted(t, func(t *testing.T, s *script) {
					tc.options.LabelSelector = "app=web"
					w, c := s.watch(newClient(t, s.config()), tc.options)
					c.send(tc.sent...)
					expect(t, w, tc.delivered...)
					interrupt(c)

					if tc.want == nil {
						expect(t, w, "ERROR 410", closed)
						s.idle()
						return
					}
					c = s.next().accept()
					want := *tc.want
					want.LabelSelector, want.AllowWatchBookmarks = "app=web", true
					if diff := cmp.Diff(want, c.Selector.Options); diff != "" {
						t.Errorf("the watch resumed with other options (-want +got):\n%s", diff)
					}
					c.send("ADDED z 20")
					expect(t, w, "ADDED z 20")
				})
			})
		}
	}
}

func TestBookmarksReachAConsumerThatAllowsThem(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		w, c := s.watch(newClient(t, s.config()), metav1.ListOptions{AllowWatchBookmarks: true})
		c.send("BOOKMARK 4 marker", "BOOKMARK 7")
		expect(t, w, "BOOKMARK 4 marker", "BOOKMARK 7")
	})
}

func TestLastingFailureEndsOnlyItsOwnWatch(t *testing.T) {
	for _, code := range []int32{http.StatusGone, http.StatusForbidden, http.StatusNotFound, http.StatusUnauthorized} {
		for name, fail := range map[string]func(*script, *scriptedChannel){
			"event": func(_ *script, c *scriptedChannel) { c.end(failure(code)) },
			"refusal to resume": func(s *script, c *scriptedChannel) {
				c.end(failure(http.StatusRequestTimeout))
				s.next().refuse(failure(code))
			},
		} {
			t.Run(fmt.Sprint(code, " ", name), func(t *testing.T) {
				scripted(t, func(t *testing.T, s *script) {
					client := newClient(t, s.config())
					failing, failingChannel := s.watch(client, fromVersion("5"))
					other, otherChannel := s.watch(client, fromVersion("5"))

					fail(s, failingChannel)
					expect(t, failing, fmt.Sprint("ERROR ", code), closed)
					s.idle()
					otherChannel.send("ADDED a 6")
					expect(t, other, "ADDED a 6")
				})
			})
		}
	}
}

func TestFirstFailureIsTheErrorOfWatch(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		client, op := newClient(t, s.config()), v1alpha1.GetOperation{Resource: configMaps}
		s.down.Store(true)
		if _, err := client.Watch(t.Context(), op); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("with the server down Watch returned %v, want a refused connection", err)
		}

		s.down.Store(false)
		go func() { s.next().refuse(failure(http.StatusForbidden)) }()
		if _, err := client.Watch(t.Context(), op); !apierrors.IsForbidden(err) {
			t.Errorf("Watch returned %v, want the server's 403", err)
		}
	})
}

func TestReconnectsBackOffAndShareTheirDials(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		const watches, outage = 50, 2 * time.Minute
		client := newClient(t, s.config())
		var c *scriptedChannel
		for range watches {
			_, c = s.watch(client, fromVersion("5"))
		}
		s.down.Store(true)
		c.socket.cut()
		time.Sleep(outage)
		if dials, most := s.dials.Load(), int32(4*outage.Seconds()+2); dials > most {
			t.Errorf("%d watches dialed %d times in %s, want at most %d", watches, dials, outage, most)
		}

		s.down.Store(false)
		start := time.Now()
		for range watches {
			s.resumed("5")
		}
		if took, sockets := time.Since(start), s.sockets.Load(); took > 11*time.Second || sockets != 1 {
			t.Errorf("the watches came back after %s on %d sockets, want about 10 s at most and one", took, sockets)
		}
	})
}

func TestServerThatEndsEveryChannelIsNotHammered(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		_, c := s.watch(newClient(t, s.config()), fromVersion("5"))
		start := time.Now()
		for range 12 {
			c.end(failure(http.StatusRequestTimeout))
			c = s.resumed("5")
		}
		if took := time.Since(start); took < 30*time.Second {
			t.Errorf("12 attempts took only %s", took)
		}
	})
}

func TestQuietSocketIsKeptWhileTheServerSpeaks(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		w, c := s.watch(newClient(t, s.config()), fromVersion("5"))
		for range 10 {
			time.Sleep(30 * time.Second)
			c.socket.send(v1alpha1.Message{})
		}
		c.send("ADDED a 6")
		expect(t, w, "ADDED a 6")
	})
}

func TestTimeoutSecondsCountAcrossReconnects(t *testing.T) {
	for name, finish := range map[string]func(*script, *scriptedChannel){
		"the server ends it": func(_ *script, c *scriptedChannel) {
			time.Sleep(40 * time.Second)
			c.end(failure(http.StatusRequestTimeout))
		},
		"the server is down": func(s *script, c *scriptedChannel) {
			time.Sleep(10 * time.Second)
			s.down.Store(true)
			c.socket.cut()
		},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				start := time.Now()
				w, c := s.watch(newClient(t, s.config()), metav1.ListOptions{ResourceVersion: "5", TimeoutSeconds: new(int64(60))})
				time.Sleep(20 * time.Second)
				c.socket.cut()
				c = s.resumed("5")
				if left := *c.Selector.Options.TimeoutSeconds; left != 40 {
					t.Errorf("the watch resumed with timeoutSeconds=%d, want 40", left)
				}

				finish(s, c)
				expect(t, w, closed)
				if took := time.Since(start).Truncate(time.Second); took != time.Minute {
					t.Errorf("the watch ended after %s, want a minute", took)
				}
			})
		})
	}
}

func TestConfigTimeoutDoesNotCutWatches(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		config := s.config()
		config.Timeout = time.Second
		s.watch(newClient(t, config), fromVersion("5"))
		s.idle()
	})
}

func TestEndingAWatchClosesItsChannel(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		client := newClient(t, s.config())
		stopped, stoppedChannel := s.watch(client, fromVersion("5"))
		ctx, cancel := context.WithCancel(t.Context())
		cancelled, cancelledChannel := opened(s, func() (watch.Interface, error) {
			return client.Watch(ctx, v1alpha1.GetOperation{Resource: configMaps})
		})
		stoppedChannel.send("ADDED unread 6")
		synctest.Wait()

		stopped.Stop()
		cancel()
		if !stoppedChannel.wasClosed() || !cancelledChannel.wasClosed() {
			t.Errorf("closed after Stop: %t, after the context's end: %t", stoppedChannel.wasClosed(), cancelledChannel.wasClosed())
		}
		expect(t, stopped, closed)
		expect(t, cancelled, closed)
	})
}

func TestCloseEndsEverythingAtOnce(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		client, op := newClient(t, s.config()), v1alpha1.GetOperation{Resource: configMaps}
		w, _ := s.watch(client, fromVersion("5"))
		opening := make(chan error)
		go func() {
			_, err := client.Watch(t.Context(), op)
			opening <- err
		}()
		s.next()

		must(t, client.Close())
		expect(t, w, closed)
		if synctest.Wait(); s.sockets.Load() != 0 {
			t.Error("the socket is still open")
		}
		_, watchErr := client.Watch(t.Context(), op)
		_, getErr := client.Get(t.Context(), op)
		if openingErr := <-opening; openingErr == nil || watchErr == nil || getErr == nil {
			t.Errorf("a Watch in progress returned %v, a later one %v and Get %v, want errors", openingErr, watchErr, getErr)
		}
	})
}
