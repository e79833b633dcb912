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
	Path, FieldSelector string
	Format              wire.Format
	// Schema names the fields that are read out of each object.
	Schema *selector.Schema
	// NoBookmarks says that the upstream sends no regular bookmarks for it, so that
	// silence is no sign of a dead watch.
	NoBookmarks bool
}

// A Stream is an open watch with bookmarks. It must be closed.
type Stream struct {
	// Header is that of the response.
	Header http.Header

	ctx      context.Context
	cancel   context.CancelCauseFunc
	of       Selection
	body     io.Closer
	read     wire.EventReader
	silence  *time.Timer // cancels ctx when nothing has come for maxQuiet
	maxQuiet time.Duration
}

// Watch opens a watch as the gateway. It starts after rv or, if that is zero, with the
// current state and the bookmark that ends it. A timeout of zero takes the default.
func (c *Client) Watch(ctx context.Context, of Selection, rv uint64, timeout time.Duration) (*Stream, error) {
	timeout = cmp.Or(timeout, MinWatchTimeout+rand.N(MinWatchTimeout))
	query := url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "timeoutSeconds": {strconv.Itoa(int(timeout.Seconds()))}}
	if rv == 0 {
		query.Set("sendInitialEvents", "true")
		query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	} else {
		query.Set("resourceVersion", strconv.FormatUint(rv, 10))
	}
	if of.FieldSelector != "" {
		query.Set("fieldSelector", of.FieldSelector)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	opening := time.AfterFunc(2*RequestTimeout, func() { cancel(context.DeadlineExceeded) })
	resp, err := c.get(ctx, of.Path, query, of.Format.Accept(false))
	opening.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}

	s := &Stream{Header: resp.Header, ctx: ctx, cancel: cancel, of: of, body: resp.Body, read: of.Format.Encoding.ReadEvents(resp.Body), maxQuiet: silenceTimeout}
	if of.NoBookmarks {
		s.maxQuiet += 2 * MinWatchTimeout
	}
	s.silence = time.AfterFunc(s.maxQuiet, func() { cancel(ErrSilent) })
	return s, nil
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
		return event, nil, statusError(event.Object, http.StatusInternalServerError)
	}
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
