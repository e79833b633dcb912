package upstream

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func secretsIn(encoding wire.Encoding) Selection {
	return Selection{Path: "/api/v1/secrets", Format: wire.Format{Encoding: encoding}, Schema: selector.MetadataOnly}
}

func open(t *testing.T, c *Client, of Selection, rv uint64) *Stream {
	t.Helper()
	s, err := c.Watch(t.Context(), of, rv, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// endOf reads a stream to its end, and returns how long that took and why it ended.
func endOf(s *Stream) (time.Duration, error) {
	for start := time.Now(); ; {
		if _, _, err := s.Next(); err != nil {
			return time.Since(start), err
		}
	}
}

func TestWatchStartsWithTheStateOrAfterARevision(t *testing.T) {
	for _, encoding := range []wire.Encoding{wire.JSON, wire.Protobuf} {
		withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
			first, last := server.Put(fake.Secret("a")), server.Put(fake.Secret("a"))

			s := open(t, c, secretsIn(encoding), 0)
			if e, o, err := s.Next(); err != nil || e.Type != watch.Added || o.RV != last {
				t.Errorf("the state begins with %s %v, %v", e.Type, o, err)
			}
			if e, o, err := s.Next(); err != nil || !e.EndsInitialEvents() || o.RV != last {
				t.Errorf("the state ends with %s %v, %v", e.Type, o, err)
			}
			if e, o, err := open(t, c, secretsIn(encoding), first).Next(); err != nil || e.Type != watch.Modified || o.RV != last {
				t.Errorf("the resumed watch begins with %s %v, %v", e.Type, o, err)
			}
		})
	}
}

func TestEachEndOfAWatchIsToldApart(t *testing.T) {
	for _, encoding := range []wire.Encoding{wire.JSON, wire.Protobuf} {
		withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
			for _, how := range []error{io.EOF, fake.ErrNoAnswer, fake.ErrExpired} {
				s := open(t, c, secretsIn(encoding), 1)
				server.EndWatches(proxy.Any, how)
				if _, err := endOf(s); err.Error() != how.Error() || apierrors.ReasonForError(err) != apierrors.ReasonForError(how) {
					t.Errorf("%v came as %v", how, err)
				}
			}
		})
	}
}

func TestObjectThatCannotBeParsedEndsTheWatch(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		server.Rewrite = func(_ *http.Request, frame []byte) []byte {
			return bytes.Replace(frame, []byte(`"resourceVersion":"`), []byte(`"resourceVersion":"x`), 1)
		}
		if _, err := endOf(open(t, c, secretsIn(wire.JSON), 0)); !errors.Is(err, ErrUnreadable) {
			t.Errorf("the watch ended with %v", err)
		}
	})
}

func TestSilenceEndsOnlyAWatchThatExpectsBookmarks(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		of := secretsIn(wire.JSON)
		if after, err := endOf(open(t, c, of, 1)); !errors.Is(err, io.EOF) || after < MinWatchTimeout-time.Second {
			t.Errorf("with bookmarks it ended after %v with %v", after, err)
		}
		server.StopBookmarks()
		if after, err := endOf(open(t, c, of, 1)); !errors.Is(err, ErrSilent) || after != silenceTimeout {
			t.Errorf("without them it ended after %v with %v", after, err)
		}
		of.NoBookmarks = true
		if after, err := endOf(open(t, c, of, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("expecting none it ended after %v with %v", after, err)
		}
	})
}

func TestWatchThatDoesNotOpenIsGivenUp(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		server.Hold(proxy.IsWatch)
		start := time.Now()
		if _, err := c.Watch(t.Context(), secretsIn(wire.JSON), 0, 0); !IsOutage(err) || time.Since(start) != 2*RequestTimeout {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestOnlyOpenWatchesAreCounted(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		open(t, c, secretsIn(wire.JSON), 0)
		closed := open(t, c, secretsIn(wire.JSON), 0)
		closed.Close()
		closed.Close()
		server.Refuse(proxy.IsWatch, fake.ErrForbidden)
		if _, err := c.Watch(t.Context(), secretsIn(wire.JSON), 0, 0); !apierrors.IsForbidden(err) || c.Watches() != 1 {
			t.Errorf("got %v and %d watches, want 403 and 1", err, c.Watches())
		}
	})
}
