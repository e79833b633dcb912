package bulk_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/bulk"
)

const (
	largeSize = 256 << 10
	// perBuffer is how many large objects fill a watch's buffer.
	perBuffer = 8 << 20 / largeSize
)

// flood sends n large objects, each of which starts with its number.
func (c *scriptedChannel) flood(event watch.EventType, n int) {
	padding := bytes.Repeat([]byte("x"), largeSize)
	for i := range n {
		c.sendRaw(event, fmt.Appendf(nil, `"%d %s"`, i, padding))
	}
}

// multiplexed returns a client whose watches the test reads as bytes.
func (s *script) multiplexed() *http.Client {
	client, err := rest.HTTPClientFor(bulk.Multiplex(s.config()))
	must(s.t, err)
	return client
}

func (s *script) watchURL(query string) string {
	return s.config().Host + "/api/v1/configmaps?watch=true&" + query
}

func (s *script) stream(client *http.Client, query string) (*bufio.Reader, *scriptedChannel) {
	s.t.Helper()
	response, c := opened(s, func() (*http.Response, error) { return client.Get(s.watchURL(query)) })
	s.t.Cleanup(func() { _ = response.Body.Close() })
	return bufio.NewReaderSize(response.Body, 2*largeSize), c
}

// drain reads a flood, pausing after each object. It returns how many came in
// order, and the code of the ERROR event that followed, if one did.
func drain(t *testing.T, stream *bufio.Reader, pause time.Duration) (objects int, code int32) {
	t.Helper()
	for ; ; objects++ {
		line, err := stream.ReadSlice('\n')
		if err == io.EOF {
			return objects, 0
		}
		must(t, err)
		if !bytes.Contains(line[:min(len(line), 64)], fmt.Appendf(nil, `"object":"%d `, objects)) {
			var event struct{ Object metav1.Status }
			must(t, json.Unmarshal(line, &event))
			return objects, event.Object.Code
		}
		time.Sleep(pause)
	}
}

func TestStalledConsumerLosesOnlyItsOwnChannel(t *testing.T) {
	for name, tc := range map[string]struct {
		query     string
		lead      time.Duration // from its first unread event to the flood
		wantDelay time.Duration
	}{
		"in its initial state":        {"", 0, 3 * time.Second},
		"long since, in its state":    {"", 10 * time.Second, 0},
		"long since, after its state": {"resourceVersion=5", 10 * time.Second, 0},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				client := s.multiplexed()
				stalled, stalledChannel := s.stream(client, tc.query)
				other, otherChannel := s.stream(client, "resourceVersion=5")
				stalledChannel.flood(watch.Added, 1)
				time.Sleep(tc.lead)

				start := time.Now()
				stalledChannel.flood(watch.Added, perBuffer+4)
				otherChannel.flood(watch.Modified, 1)
				otherChannel.end(failure(http.StatusRequestTimeout))
				if objects, code := drain(t, other, 0); objects != 1 || code != 0 || time.Since(start) != tc.wantDelay {
					t.Errorf("the other watch got %d objects and code %d after %s, want its one object after %s", objects, code, time.Since(start), tc.wantDelay)
				}
				if !stalledChannel.wasClosed() {
					t.Error("the server was left to serve the stalled channel")
				}
				if objects, code := drain(t, stalled, 0); objects != 0 || code != http.StatusGone {
					t.Errorf("the stalled watch got %d objects and code %d, want only 410", objects, code)
				}
			})
		})
	}
}

func TestPausedConsumerLosesNothingWhileItsBufferHasRoom(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		stream, c := s.stream(s.multiplexed(), "")
		c.flood(watch.Added, perBuffer/4)
		time.Sleep(time.Minute)
		c.end(failure(http.StatusRequestTimeout))
		time.Sleep(time.Hour)
		if objects, code := drain(t, stream, 0); objects != perBuffer/4 || code != 0 {
			t.Errorf("the watch got %d objects and code %d, want all %d", objects, code, perBuffer/4)
		}
	})
}

func TestSlowReaderSurvivesAStateFarLargerThanItsBuffer(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		const state = 4 * perBuffer
		stream, c := s.stream(s.multiplexed(), "")
		start, sent := time.Now(), make(chan time.Duration, 1)
		go func() {
			c.flood(watch.Added, state)
			sent <- time.Since(start)
			c.end(failure(http.StatusRequestTimeout))
		}()

		if objects, code := drain(t, stream, time.Second); objects != state || code != 0 {
			t.Errorf("the watch got %d objects and code %d, want all %d", objects, code, state)
		}
		// It read one object a second, so this is how far the socket ran ahead of it.
		if ahead := state - int((<-sent).Seconds()); ahead > perBuffer+4 {
			t.Errorf("%d objects were buffered, want about %d", ahead, perBuffer)
		}
	})
}

func TestSlowReaderOfChangesDelaysNobodyAndCanResume(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		stream, c := s.stream(s.multiplexed(), "resourceVersion=5")
		start := time.Now()
		c.flood(watch.Modified, 2*perBuffer+4)
		if took := time.Since(start); took != 0 || !c.wasClosed() {
			t.Errorf("the socket waited for %s, and the channel was closed: %t; want no wait and a close", took, c.wasClosed())
		}
		if objects, code := drain(t, stream, time.Second); objects != 2*perBuffer || code != http.StatusTooManyRequests {
			t.Errorf("the watch got %d objects and code %d, want %d and 429", objects, code, 2*perBuffer)
		}
	})
}
