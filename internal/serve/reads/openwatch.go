package reads

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	// A watch with no timeout lasts between once and twice this long.
	minDefaultTimeout = 30 * time.Minute
	// shortWatch is the longest timeout for which the last bookmark is proven fresh.
	shortWatch = 10 * time.Second
)

// watchFor returns a watch that has yet to be given its events and its lease.
func watchFor(r *Request, framing wire.Framing) *Watch {
	return &Watch{Framing: framing, wake: r.Wake, expiry: r.Caller.Expires, streamingList: isStreamingList(r.URL.Query())}
}

// lifetime returns how long a watch is to last.
func (q *query) lifetime() time.Duration {
	return cmp.Or(q.timeout, minDefaultTimeout+rand.N(minDefaultTimeout))
}

func (rd *read) watch() (*Answer, error) {
	w := watchFor(rd.Request, rd.format.Encoding)
	w.forwardable = rd.fallback != noFallback{}
	var err error
	if rd.initialState {
		w.events, w.InitialSize, err = rd.fromState()
	} else {
		w.events, err = rd.fromRevision()
	}
	if apierrors.IsResourceExpired(err) || storage.IsTooLargeResourceVersion(err) {
		w.events = failure{err}
	} else if err != nil {
		return nil, err
	}
	w.bookmarks, w.lease, rd.lease = rd.bookmarks, rd.lease, nil

	now, timeout := time.Now(), rd.lifetime()
	w.deadline = now.Add(timeout)
	w.schedule(now)
	if w.bookmarks && err == nil && timeout >= feed.ProbeTimeout && timeout <= shortWatch {
		go w.proveLastBookmark(rd.Context(), rd.source)
	}
	return &Answer{Watch: w}, nil
}

// proveLastBookmark gives a short watch a bookmark that is as recent as
// kube-apiserver's would be. A gateway behind this one depends on it: its probe is
// such a watch.
func (w *Watch) proveLastBookmark(ctx context.Context, source feed.Source) {
	ctx, cancel := context.WithDeadline(ctx, w.deadline)
	defer cancel()
	select {
	case <-ctx.Done():
		return
	case <-time.After(time.Until(w.deadline) - feed.ProbeTimeout):
	}
	if source.WaitFresh(ctx, feed.Freshness{Match: feed.Current, Arrived: time.Now(), ForBookmark: true}) == nil {
		w.bookmarkNow.Store(true)
		w.wake()
	}
}

// fromState starts a watch with the objects that exist. It also estimates their
// size, if this is a streaming list.
func (rd *read) fromState() (_ eventStream, size int, err error) {
	resp, err := rd.waitFresh(func(replaced url.Values) *http.Response {
		maps.Copy(replaced, url.Values{
			"sendInitialEvents":    {"true"},
			"resourceVersionMatch": {string(metav1.ResourceVersionMatchNotOlderThan)},
			"timeoutSeconds":       nil,
		})
		return rd.askForEvents(replaced)
	})
	if err != nil {
		return nil, 0, err
	}
	if resp != nil {
		defer func() {
			if err != nil {
				_ = resp.Body.Close()
			}
		}()
	}

	snapshot, err := rd.source.Snapshot(rd.selector, rd.freshness)
	if err != nil {
		return nil, 0, err
	}
	state := &initialState{snapshot: snapshot.Snapshot, endMarker: rd.endMarker}
	if state.loadPage(""); rd.endMarker {
		size = state.estimate()
	}
	if resp != nil {
		return rd.relayState(resp), size, nil
	}

	if state.at, err = rd.confirmAccess(); err != nil {
		return nil, 0, err
	}
	subscription, err := rd.source.Subscribe(rd.selector, snapshot, rd.Wake)
	if err != nil {
		return nil, 0, err
	}
	m := rd.follow(subscription)
	m.initial = state
	state.pin(rd.Request, snapshot.Snapshot)
	return m, size, nil
}

// relayState passes on an initial state from the upstream, and continues from the
// source at that state's revision.
func (rd *read) relayState(resp *http.Response) eventStream {
	return startRelay(resp.Body, rd.format.Encoding, rd.Wake, relayOptions{
		dropBookmarks: !rd.endMarker,
		inState:       true,
		handOver: func(e wire.Event) (eventStream, error) {
			if !e.EndsInitialEvents() {
				return nil, nil
			}
			return rd.resumeAfter(e)
		},
	})
}

// fromRevision starts a watch with the changes after a revision.
func (rd *read) fromRevision() (eventStream, error) {
	subscription, err := rd.source.Resume(rd.Context(), rd.selector, rd.freshness, rd.Wake)
	if err == nil {
		return rd.follow(subscription), nil
	} else if !apierrors.IsResourceExpired(err) || rd.freshness.Match != feed.Exact {
		return nil, err
	}

	// The upstream may still have what the journal lacks, as it does when this
	// gateway has just replaced another. A short watch there ends with a bookmark,
	// so even a quiet selection gets as far as the journal.
	resp := rd.askForEvents(url.Values{"timeoutSeconds": {strconv.Itoa(int(feed.ProbeTimeout.Seconds()))}})
	if resp == nil {
		return nil, err
	}
	return startRelay(resp.Body, rd.format.Encoding, rd.Wake, relayOptions{
		dropBookmarks: !rd.bookmarks,
		handOver: func(e wire.Event) (eventStream, error) {
			next, err := rd.resumeAfter(e)
			if apierrors.IsResourceExpired(err) {
				return nil, nil
			}
			return next, err
		},
	}), nil
}

// follow returns the events of a subscription. It turns the watch's bookmarks off if that has
// no resourceVersion to put in them.
func (rd *read) follow(subscription feed.Subscription) *mirrored {
	if subscription.Unordered {
		rd.bookmarks = false // but for the one that ends the initial state
	}
	return &mirrored{subscription: subscription, format: rd.format, sent: subscription.After}
}

// resumeAfter continues from the source after an event that the upstream sent.
func (rd *read) resumeAfter(e wire.Event) (eventStream, error) {
	object, err := rd.format.Encoding.Parse(e.Object, selector.MetadataOnly)
	if err != nil {
		return nil, err
	}
	subscription, err := rd.source.Resume(rd.Context(), rd.selector, feed.Freshness{Match: feed.Exact, RV: object.RV}, rd.Wake)
	if errors.Is(err, mirror.ErrClosed) {
		return nil, io.EOF // the client comes back for the mirror that replaces it
	} else if err != nil {
		return nil, err
	}
	return rd.follow(subscription), nil
}

// askForEvents makes the caller's watch on the upstream, in the format of the
// answer, with bookmarks and with some parameters replaced.
func (rd *read) askForEvents(replaced url.Values) *http.Response {
	query := rd.URL.Query()
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	maps.Copy(query, replaced)
	header := eventHeader(rd.Header)
	header.Set("Accept", rd.format.Accept(false))
	resp := rd.fallback.ask(query, header)
	if resp != nil && resp.StatusCode != http.StatusOK {
		_ = resp.Body.Close()
		return nil
	}
	return resp
}
