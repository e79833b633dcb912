package proxy

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// answerWith is a server in memory that answers every request with 200 and this body.
func answerWith(contentType string, body io.Reader) http.RoundTripper {
	return RoundTripperFunc(func(*http.Request) (*http.Response, error) {
		closer, ok := body.(io.ReadCloser)
		if !ok {
			closer = io.NopCloser(body)
		}
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {contentType}}, Body: closer}, nil
	})
}

func get(ctx context.Context, client http.RoundTripper, uri string) (*http.Response, error) {
	return client.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, uri, nil))
}

// A watcher has a watch open through a proxy, and plays both its server and its client.
// It needs a synctest bubble.
type watcher struct {
	t        *testing.T
	server   *io.PipeWriter
	received chan string // lines, and then "end"
}

func startWatcher(t *testing.T, p *Proxy, path string) *watcher {
	body, server := io.Pipe()
	response, err := get(t.Context(), p.Wrap(answerWith("application/json", body)), path+"?watch=true")
	must(t, err)
	t.Cleanup(func() { response.Body.Close() })
	w := &watcher{t, server, make(chan string, 10)}
	go func() {
		for lines := bufio.NewScanner(response.Body); lines.Scan(); {
			w.received <- lines.Text()
		}
		w.received <- "end"
	}()
	return w
}

func (w *watcher) send(line string) {
	_, err := io.WriteString(w.server, line+"\n")
	must(w.t, err)
}

// expect requires exactly these lines to have arrived since it was last called.
func (w *watcher) expect(want ...string) {
	w.t.Helper()
	synctest.Wait()
	var got []string
	for len(w.received) > 0 {
		got = append(got, <-w.received)
	}
	if !slices.Equal(got, want) {
		w.t.Errorf("received %q, want %q", got, want)
	}
}

func TestStallKeepsBackOnlyMatchingWatchesAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := new(Proxy)
		earlier, other := startWatcher(t, p, "/pods"), startWatcher(t, p, "/secrets")
		synctest.Wait()
		release, releaseAgain := p.Stall(PathHas("/pods")), p.Stall(PathHas("GET", "/pods"))
		later := startWatcher(t, p, "/pods")
		for _, w := range []*watcher{earlier, later, other} {
			w.send("a")
		}

		other.expect("a")
		release()
		earlier.expect()
		later.expect()
		releaseAgain()
		earlier.expect("a")
		later.expect("a")
	})
}

func TestCutLosesWhatWasNotDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := new(Proxy)
		pods, secrets := startWatcher(t, p, "/pods"), startWatcher(t, p, "/secrets")
		release := p.Stall(Any)
		pods.send("a")
		secrets.send("a")

		p.Cut(PathHas("/pods"))
		release()

		pods.expect("end")
		secrets.expect("a")
		if opened, open := p.Opened(Any), p.Open(Any); opened != 2 || open != 1 {
			t.Errorf("%d of %d watches are open, want 1 of 2", open, opened)
		}
	})
}

func TestDelaysOfAWatchDoNotAddUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startWatcher(t, &Proxy{Delay: time.Minute}, "/pods")
		w.send("a")
		w.send("b")
		must(t, w.server.Close())

		time.Sleep(time.Minute - time.Second)
		w.expect()
		time.Sleep(time.Second)
		w.expect("a", "b", "end")
	})
}

func TestHeldRequestWaitsForItsReleaseOrItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := new(Proxy)
		client := p.Wrap(answerWith("", http.NoBody))
		time.AfterFunc(time.Hour, p.Hold(IsWatch))
		start := time.Now()
		soon, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()

		_, err := get(soon, client, "/pods")
		must(t, err)
		if _, err = get(soon, client, "/pods?watch=1"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a held request returned %v, want its deadline", err)
		}
		_, err = get(t.Context(), client, "/pods?watch=1")
		if waited := time.Since(start); err != nil || waited != time.Hour {
			t.Errorf("a held request returned %v after %s, want an answer after an hour", err, waited)
		}
	})
}

func TestRequestsAreCountedWhetherAnsweredFailedOrPassedOn(t *testing.T) {
	p, errBroken := new(Proxy), errors.New("broken")
	client := p.Wrap(answerWith("", http.NoBody))
	p.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		w.WriteHeader(http.StatusTeapot)
		return r.URL.Path == "/answered"
	})
	p.Fail(func(r *http.Request) error {
		if r.URL.Path == "/failed" {
			return errBroken
		}
		return nil
	})

	for path, want := range map[string]int{"/answered": http.StatusTeapot, "/passed": http.StatusOK} {
		response, err := get(t.Context(), client, path)
		if must(t, err); response.StatusCode != want {
			t.Errorf("%s got status %d, want %d", path, response.StatusCode, want)
		}
	}
	if _, err := get(t.Context(), client, "/failed"); !errors.Is(err, errBroken) {
		t.Errorf("got the error %v, want %v", err, errBroken)
	}
	if all, failed := p.Count(Any), p.Count(PathHas("GET /failed")); all != 3 || failed != 1 {
		t.Errorf("counted %d requests, of which %d for /failed; want 3 and 1", all, failed)
	}
}

func TestRewriteChangesAndDropsWholeFrames(t *testing.T) {
	p := &Proxy{Rewrite: func(_ *http.Request, frame []byte) []byte {
		if bytes.HasPrefix(frame, []byte("drop")) {
			return nil
		}
		return append([]byte("+"), frame...)
	}}
	for name, tc := range map[string]struct{ uri, contentType, sent, want string }{
		"a list":       {"/pods", "application/json", "a\ndrop\n", "+a\ndrop\n"},
		"a JSON watch": {"/pods?watch=true", "application/json", "a\ndrop\nb\n", "+a\n+b\n"},
		"a protobuf watch": {
			"/pods?watch=true", "application/vnd.kubernetes.protobuf;stream=watch",
			"\x00\x00\x00\x04drop\x00\x00\x00\x02\nb", "\x00\x00\x00\x03+\nb",
		},
	} {
		response, err := get(t.Context(), p.Wrap(answerWith(tc.contentType, strings.NewReader(tc.sent))), tc.uri)
		must(t, err)
		if got, err := io.ReadAll(response.Body); err != nil || string(got) != tc.want {
			t.Errorf("%s became %q (%v), want %q", name, got, err, tc.want)
		}
	}
}
