package bulk_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/bulk"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestSocketClosesOnlyWhenUnused(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		client := s.multiplexed()
		open := func() (*http.Response, error) { return client.Get(s.watchURL("")) }
		first, _ := opened(s, open)
		must(t, first.Body.Close())
		second, c := opened(s, open)
		time.Sleep(time.Minute)
		if handshakes, sockets := s.handshakes.Load(), s.sockets.Load(); handshakes != 1 || sockets != 1 {
			t.Errorf("one watch after another took %d handshakes and left %d sockets, want one of each", handshakes, sockets)
		}

		c.end(failure(http.StatusRequestTimeout))
		time.Sleep(2 * time.Second)
		if s.sockets.Load() != 0 {
			t.Error("the socket outlived its last channel")
		}
		must(t, second.Body.Close())
	})
}

func TestWatchThatIsAbandonedBeforeItsAnswerIsClosed(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := newClient(t, s.config()).Watch(ctx, v1alpha1.GetOperation{Resource: configMaps})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Watch returned %v, want the context's error", err)
		}
		if !s.next().accept().wasClosed() {
			t.Error("the channel was left open")
		}
	})
}

func TestWatchThatLosesItsSocketBeforeItsAnswerIsAskedAgain(t *testing.T) {
	for name, lose := range map[string]func(*scriptedChannel){
		"broken socket": func(c *scriptedChannel) { c.socket.cut() },
		"unreadable request": func(c *scriptedChannel) {
			c.id = 0
			c.refuse(failure(http.StatusBadRequest))
		},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				go func() {
					lose(s.next())
					s.next().accept().send("ADDED a 6")
				}()
				w, err := newClient(t, s.config()).Watch(t.Context(), v1alpha1.GetOperation{Resource: configMaps})
				must(t, err)
				expect(t, w, "ADDED a 6")
			})
		})
	}
}

func TestBrokenSocketIsNotACleanEnd(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		stream, c := s.stream(s.multiplexed(), "")
		c.send("ADDED a 6")
		c.socket.cut()
		if events, err := io.ReadAll(stream); !strings.Contains(string(events), "ADDED") || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("the body has %q and ends with %v, want the event and an unexpected EOF", events, err)
		}
	})
}

func TestRefusalKeepsItsRetryAfter(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		go func() { s.next().refuse(apierrors.NewTooManyRequests("full", 7).ErrStatus) }()
		response, err := s.multiplexed().Get(s.watchURL(""))
		must(t, err)
		defer response.Body.Close()
		if after := response.Header.Get("Retry-After"); response.StatusCode != http.StatusTooManyRequests || after != "7" {
			t.Errorf("the answer is %s with Retry-After %q, want 429 and 7", response.Status, after)
		}
	})
}

func TestBurstOfWatchesKeepsToTheFrameLimit(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		const watches = 20
		client := s.multiplexed()
		var opening sync.WaitGroup
		for range watches {
			opening.Go(func() {
				if response, err := client.Get(s.watchURL("labelSelector=" + strings.Repeat("x", 100<<10))); err != nil {
					t.Error(err)
				} else {
					_ = response.Body.Close()
				}
			})
		}
		for range watches {
			s.next().accept()
		}
		opening.Wait()
	})
}

// expectOrdinary requires that a watch ends up as an ordinary request, and leaves it open.
func (s *script) expectOrdinary(client *http.Client, query string) {
	s.t.Helper()
	response, err := client.Get(s.watchURL(query))
	must(s.t, err)
	s.t.Cleanup(func() { _ = response.Body.Close() })
	if got := (<-s.plain).URL.RawQuery; got != "watch=true&"+query {
		s.t.Errorf("the ordinary request has the query %.80q, want the caller's", got)
	}
}

func TestWatchThatNoChannelCanCarryIsOrdinary(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		client := s.multiplexed()
		s.expectOrdinary(client, "includeObject=Object")
		s.expectOrdinary(client, "labelSelector="+strings.Repeat("x", 256<<10))
		go func() { s.next().refuse(failure(http.StatusNotAcceptable)) }()
		s.expectOrdinary(client, "")
	})
}

func TestBulkAPIIsNoticedWhenItAppears(t *testing.T) {
	for code, remembered := range map[int32]bool{
		http.StatusNotFound: true, http.StatusForbidden: true, http.StatusBadRequest: true, http.StatusServiceUnavailable: false,
	} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				client := s.multiplexed()
				s.handshakeCode.Store(code)
				s.expectOrdinary(client, "")

				s.handshakeCode.Store(0)
				if remembered {
					time.Sleep(30 * time.Second)
					s.expectOrdinary(client, "")
					time.Sleep(31 * time.Second)
				}
				s.stream(client, "")
			})
		})
	}
}

func TestOnlyHeadersThatMayNameACallerSplitSockets(t *testing.T) {
	for header, want := range map[string]int32{
		"Authorization": 2, "Impersonate-Group": 2, "X-Remote-User": 2, "Cookie": 2, "X-Tenant": 2,
		"User-Agent": 1, "Accept": 1, "Traceparent": 1,
	} {
		t.Run(header, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				value := "first"
				config := bulk.Multiplex(s.config())
				setHeader(config, header, func() string { return value })
				client, err := rest.HTTPClientFor(bulk.Multiplex(config))
				must(t, err)

				s.stream(client, "")
				value = "second"
				_, c := s.stream(client, "")
				if synctest.Wait(); s.sockets.Load() != want {
					t.Errorf("two values took %d sockets, want %d", s.sockets.Load(), want)
				}
				if got := c.socket.handshake.Header.Get(header); want == 2 && got != value {
					t.Errorf("the second watch is on a socket with %q", got)
				}
			})
		})
	}
}

func TestTransportThatIsAFunctionWorks(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		base := &http.Transport{DialContext: s.dial}
		client, err := rest.HTTPClientFor(bulk.Multiplex(&rest.Config{Transport: proxy.RoundTripperFunc(base.RoundTrip)}))
		must(t, err)
		s.stream(client, "")
	})
}

func TestHostThatIsANodeViewNamesTheNodeInEachOperation(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		config := s.config()
		config.Host += "/prefix/views/node/n1"
		_, c := s.watch(newClient(t, config), fromVersion(""))
		if path := c.socket.handshake.URL.Path; path != "/prefix"+v1alpha1.Path || c.Selector.Node != "n1" {
			t.Errorf("the watch is of the node %q, on a socket at %s", c.Selector.Node, path)
		}
	})
}
