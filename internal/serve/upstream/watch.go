package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	// MinWatchTimeout is the least time for which a watch is asked, unless it names its own.
	// It lasts up to twice that.
	MinWatchTimeout = 30 * time.Minute
	// silenceTimeout is how long a stream may say nothing. A live one has a
	// bookmark every minute, unless the whole cluster is idle.
	silenceTimeout = 5 * time.Minute
)

var (
	// ErrSilent ends a stream that has said nothing for too long.
	ErrSilent = errors.New("the upstream watch has gone silent")
	// ErrUnreadable ends a stream that has an object which cannot be parsed.
	ErrUnreadable = errors.New("the upstream sent an object that cannot be read")
)

// A Selection is the objects that one of the gateway's own watches asks for.
type Selection struct {
	Path, Kind, FieldSelector string
	Format                    wire.Format
	// Schema names the fields that are read out of each object.
	Schema *selector.Schema
	// NoBookmarks says that the upstream sends no regular bookmarks for it, so that
	// silence is no sign of a dead watch.
	NoBookmarks bool
}

func (s Selection) query() url.Values {
	if s.FieldSelector == "" {
		return url.Values{}
	}
	return url.Values{"fieldSelector": {s.FieldSelector}}
}

// A Stream is an open watch with bookmarks. It must be closed.
type Stream struct {
	// Header is that of the latest response.
	Header http.Header

	client   *Client
	ctx      context.Context
	cancel   context.CancelCauseFunc
	of       Selection
	timeout  time.Duration
	body     io.Closer
	read     wire.EventReader
	silence  *time.Timer // cancels ctx when nothing has come for maxQuiet
	maxQuiet time.Duration
	// mayPage is set until a watch that asked for a state has had its first event.
	mayPage bool
}

// Watch opens a watch as the gateway. It starts after rv or, if that is zero, with the
// current state and the bookmark that ends it. A timeout of zero takes the default.
func (c *Client) Watch(ctx context.Context, of Selection, rv uint64, timeout time.Duration) (*Stream, error) {
	s := &Stream{client: c, of: of, body: http.NoBody, maxQuiet: silenceTimeout, mayPage: rv == 0}
	s.timeout = cmp.Or(timeout, MinWatchTimeout+rand.N(MinWatchTimeout))
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	if err := s.open(rv); s.mayPage && lacksStreamingLists(err) {
		s.read, s.mayPage, s.Header = s.readPagedState(), false, http.Header{}
	} else if err != nil {
		s.cancel(nil)
		return nil, err
	}
	if of.NoBookmarks {
		s.maxQuiet += 2 * MinWatchTimeout
	}
	s.silence = time.AfterFunc(s.maxQuiet, func() { s.cancel(ErrSilent) })
	return s, nil
}

func (s *Stream) open(rv uint64) error {
	query := s.of.query()
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	query.Set("timeoutSeconds", strconv.Itoa(int(s.timeout.Seconds())))
	if rv == 0 {
		query.Set("sendInitialEvents", "true")
		query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	} else {
		query.Set("resourceVersion", strconv.FormatUint(rv, 10))
	}

	defer time.AfterFunc(2*RequestTimeout, func() { s.cancel(context.DeadlineExceeded) }).Stop()
	resp, err := s.client.Get(s.ctx, s.of.Path, query, s.of.Format.Accept(false))
	if err != nil {
		return err
	}
	_ = s.body.Close()
	s.Header, s.body, s.read = resp.Header, resp.Body, s.of.Format.Encoding.ReadEvents(resp.Body)
	return nil
}

// Next returns the next change or bookmark. An ERROR event becomes an error, and a
// clean end is io.EOF.
func (s *Stream) Next() (wire.Event, *wire.Object, error) {
	event, err := s.read()
	switch {
	case s.ctx.Err() != nil:
		return event, nil, context.Cause(s.ctx)
	case err != nil:
		return event, nil, err
	case event.Type == watch.Error:
		if err = StatusError(event.Object, http.StatusInternalServerError); !s.mayPage || !lacksStreamingLists(err) {
			return event, nil, err
		}
		s.read, s.mayPage = s.readPagedState(), false
		return s.Next()
	}
	s.mayPage = false
	s.silence.Reset(s.maxQuiet)
	o, err := s.of.Format.Encoding.Parse(event.Object, s.of.Schema)
	if err != nil {
		return event, nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return event, o, nil
}

// Close ends the watch.
func (s *Stream) Close() {
	s.silence.Stop()
	s.cancel(nil)
	_ = s.body.Close()
}
