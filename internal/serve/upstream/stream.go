package upstream

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	minWatchTimeout = 30 * time.Minute
	// silenceTimeout is how long a stream may say nothing. A live one has a
	// bookmark every minute, unless the whole cluster is idle.
	silenceTimeout = 5 * time.Minute
)

func resumeFrom(rv uint64) url.Values {
	return url.Values{"resourceVersion": {strconv.FormatUint(rv, 10)}}
}

var (
	errSilent     = errors.New("the upstream watch has gone silent")
	errUnreadable = errors.New("the upstream sent an object that cannot be read")
)

// A stream is a watch with bookmarks.
type stream struct {
	ctx      context.Context
	header   http.Header
	encoding wire.Encoding
	read     wire.EventReader
	silence  *time.Timer
	patience time.Duration // with silence
	close    func()
}

func (f *Feed) watch(ctx context.Context, format wire.Format, query url.Values) (*stream, error) {
	return f.pool.client.watch(ctx, f.Resource.Path(""), format, query, silenceTimeout)
}

func (c *Client) watch(ctx context.Context, path string, format wire.Format, query url.Values, patience time.Duration) (*stream, error) {
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	if !query.Has("timeoutSeconds") {
		timeout := minWatchTimeout + rand.N(minWatchTimeout)
		query.Set("timeoutSeconds", strconv.Itoa(int(timeout.Seconds())))
	}

	ctx, cancel := context.WithCancelCause(ctx)
	silence := time.AfterFunc(2*RequestTimeout, func() { cancel(context.DeadlineExceeded) })
	resp, err := c.get(ctx, path, query, format.Accept(false))
	silence.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	silence = time.AfterFunc(patience, func() { cancel(errSilent) })
	return &stream{
		ctx:      ctx,
		header:   resp.Header,
		encoding: format.Encoding,
		read:     format.Encoding.ReadEvents(resp.Body),
		silence:  silence,
		patience: patience,
		close: func() {
			silence.Stop()
			cancel(nil)
			_ = resp.Body.Close()
		},
	}, nil
}

// next returns the next change or bookmark. An ERROR event becomes an error.
func (s *stream) next(schema *selector.Schema) (wire.Event, *wire.Object, error) {
	event, err := s.read()
	switch {
	case s.ctx.Err() != nil:
		return event, nil, context.Cause(s.ctx)
	case err != nil:
		return event, nil, err
	case event.Type == watch.Error:
		return event, nil, statusError(event.Object, http.StatusInternalServerError)
	}
	s.silence.Reset(s.patience)
	o, err := s.encoding.Parse(event.Object, schema)
	if err != nil {
		return event, nil, fmt.Errorf("%w: %w", errUnreadable, err)
	}
	return event, o, nil
}
