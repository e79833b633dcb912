package reads

import (
	"context"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	// A watch with no timeout lasts between once and twice this long.
	minDefaultTimeout = 30 * time.Minute
	// shortWatch is the longest timeout for which the last bookmark is proven fresh.
	shortWatch = 10 * time.Second
)

func (rd *read) watch() (*Answer, error) {
	w := &Watch{Framing: rd.format.Encoding, lease: rd.lease, guard: rd.guard, wake: rd.Wake, expiry: rd.Caller.Expires, bookmarks: rd.bookmarks}
	var err error
	if rd.initialState {
		w.source, w.InitialSize, err = rd.fromState()
	} else {
		w.source, err = rd.fromRevision()
	}
	if apierrors.IsResourceExpired(err) || storage.IsTooLargeResourceVersion(err) {
		w.source = failure{err}
	} else if err != nil {
		return nil, err
	}

	timeout := rd.timeout
	if timeout == 0 {
		timeout = minDefaultTimeout + rand.N(minDefaultTimeout)
	}
	now := time.Now()
	w.deadline = now.Add(timeout)
	w.schedule(now)
	if w.bookmarks && err == nil && rd.holding.Feed != nil && timeout >= upstream.ProbeTimeout && timeout <= shortWatch {
		go w.proveLastBookmark(rd.Context(), rd.holding.Feed)
	}
	return &Answer{Watch: w}, nil
}

// proveLastBookmark gives a short watch a bookmark that is as recent as
// kube-apiserver's would be. A gateway behind this one depends on it: its probe is
// such a watch.
func (w *Watch) proveLastBookmark(ctx context.Context, feed *upstream.Feed) {
	ctx, cancel := context.WithDeadline(ctx, w.deadline)
	defer cancel()
	select {
	case <-ctx.Done():
		return
	case <-time.After(time.Until(w.deadline) - upstream.ProbeTimeout):
	}
	if feed.Freshen(ctx, time.Now()) == nil {
		w.bookmarkNow.Store(true)
		w.wake()
	}
}

// fromState starts a watch with the objects that exist. It also estimates their
// size, if this is a streaming list.
func (rd *read) fromState() (src source, size int, err error) {
	resp, err := rd.freshen(func() *http.Response {
		return rd.askForEvents(url.Values{
			"sendInitialEvents":    {"true"},
			"resourceVersionMatch": {string(metav1.ResourceVersionMatchNotOlderThan)},
			"timeoutSeconds":       nil,
		})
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

	snapshot, err := rd.holding.Mirror.Snapshot(rd.selector, mirror.Latest)
	if err != nil {
		return nil, 0, err
	}
	state := &initialState{snapshot: snapshot, endMarker: rd.endMarker}
	if state.turnTo(""); rd.endMarker {
		size = state.estimate()
	}
	if resp != nil {
		return rd.relayState(resp), size, nil
	}

	if state.at, err = rd.clearance(); err != nil {
		return nil, 0, err
	}
	m, err := rd.origin().subscribe(snapshot.RV)
	if err != nil {
		return nil, 0, err
	}
	m.initial = state
	return m, size, nil
}

// relayState passes on an initial state from the upstream, and continues from the
// mirror at that state's revision.
func (rd *read) relayState(resp *http.Response) source {
	o := rd.origin()
	return startRelay(resp.Body, rd.format.Encoding, rd.Wake, relayOptions{
		dropBookmarks: !rd.endMarker,
		unmarkedState: !rd.endMarker,
		handOver: func(e wire.Event) (source, error) {
			if !e.EndsInitialEvents() {
				return nil, nil
			}
			return o.subscribeAfter(e)
		},
	})
}

// fromRevision starts a watch with the changes after a revision.
func (rd *read) fromRevision() (src source, err error) {
	rv := rd.rv
	switch {
	case rd.freshness == exact && rd.isShare():
		rv, err = rd.tickets.redeem(rd.ticketKey(rv))
	case rd.freshness == current && rd.holding.Feed != nil:
		rv, err = rd.holding.Feed.Current(rd.Context(), rd.Arrived)
	case rd.freshness != exact:
		rv = rd.holding.Mirror.RV()
	}
	if err != nil {
		return nil, err
	}

	o := rd.origin()
	m, err := o.subscribe(rv)
	if err == nil {
		return m, nil
	} else if !apierrors.IsResourceExpired(err) || rd.freshness != exact {
		return nil, err
	}

	// The upstream may still have what the journal lacks, as it does when this
	// gateway has just replaced another. A short watch there ends with a bookmark,
	// so even a quiet selection gets as far as the journal.
	resp := rd.askForEvents(url.Values{"timeoutSeconds": {strconv.Itoa(int(upstream.ProbeTimeout.Seconds()))}})
	if resp == nil {
		return nil, err
	}
	return startRelay(resp.Body, rd.format.Encoding, rd.Wake, relayOptions{
		dropBookmarks: !rd.bookmarks,
		handOver: func(e wire.Event) (source, error) {
			next, err := o.subscribeAfter(e)
			if apierrors.IsResourceExpired(err) {
				return nil, nil
			}
			return next, err
		},
	}), nil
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
	resp := rd.ask(query, header)
	if resp != nil && resp.StatusCode != http.StatusOK {
		_ = resp.Body.Close()
		return nil
	}
	return resp
}
