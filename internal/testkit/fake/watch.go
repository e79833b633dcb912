package fake

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

// As in kube-apiserver's cacheWatcher.nextBookmarkTime, a watch gets a bookmark every minute, and
// one shortly before its timeout.
const (
	bookmarkInterval = time.Minute
	lastBookmarkLead = 2 * time.Second
)

// A watcher is the body of a watch. The server's lock guards its fields.
type watcher struct {
	*query
	server  *Server
	request *http.Request

	unread               bytes.Buffer
	sent                 int // the revision up to which it has been sent everything
	stalled              bool
	deadline, bookmarkAt time.Time
	end                  error // as EndWatches takes it
}

func (s *Server) startWatch(r *http.Request, q *query) *http.Response {
	w := &watcher{query: q, server: s, request: r, sent: len(s.history), deadline: time.Now().Add(time.Hour)}
	if q.TimeoutSeconds != nil {
		w.deadline = time.Now().Add(time.Duration(*q.TimeoutSeconds) * time.Second)
	}
	w.scheduleBookmark()
	switch {
	case q.SendInitialEvents != nil && *q.SendInitialEvents:
		w.sendState()
	case q.revision == 0:
	case q.revision < s.compacted:
		w.end = ErrExpired // kube-apiserver too reports this in an event
	default:
		w.sent = q.revision // it waits in silence for one that is yet to come
	}
	s.watches[w] = true

	contentType := string(q.encoding)
	if q.encoding == inProtobuf {
		contentType += ";stream=watch"
	}
	return newResponse(http.StatusOK, contentType, w)
}

func (w *watcher) sendState() {
	for i, o := range w.server.selected(w.query, w.sent) {
		if w.stalled = i > 0 && i == w.server.stateLimit; w.stalled {
			return
		}
		w.send(watch.Added, o)
	}
	w.sendBookmark(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
}

func (w *watcher) send(t watch.EventType, o Object) { w.unread.Write(w.frame(t, w.converted(o))) }

func (w *watcher) sendBookmark(annotations map[string]string) {
	if !w.AllowWatchBookmarks {
		return
	}
	empty, err := scheme.Scheme.New(w.kind)
	check(err)
	o := atRevision(empty.(Object), w.sent)
	o.GetObjectKind().SetGroupVersionKind(w.kind)
	o.SetAnnotations(annotations)
	w.send(watch.Bookmark, o)
}

func (w *watcher) scheduleBookmark() {
	now := time.Now()
	if untilLast := w.deadline.Sub(now) - lastBookmarkLead; untilLast > 0 {
		w.bookmarkAt = now.Add(min(untilLast, bookmarkInterval))
	} else {
		w.bookmarkAt = w.deadline
	}
}

// catchUp adds to unread all that is due.
func (w *watcher) catchUp() {
	if !time.Now().Before(w.deadline) && w.end == nil {
		w.end = io.EOF
	}
	if status, ok := errors.AsType[*apierrors.StatusError](w.end); ok {
		w.unread.Write(w.frame(watch.Error, statusOf(status)))
		w.end = io.EOF
	}
	if w.end != nil {
		return
	}
	for ; w.sent < len(w.server.history) && !w.stalled; w.sent++ {
		switch c := w.server.history[w.sent]; {
		case c.kind != w.kind.Kind || c.unreported:
		case w.matches(c.before) && w.matches(c.after):
			w.send(watch.Modified, c.after)
		case w.matches(c.after):
			w.send(watch.Added, c.after)
		case w.matches(c.before):
			w.send(watch.Deleted, atRevision(c.before, w.sent+1))
		}
	}
	if !time.Now().Before(w.bookmarkAt) {
		if w.scheduleBookmark(); !w.stalled && !w.server.noBookmarks && w.sent == len(w.server.history) {
			w.sendBookmark(nil)
		}
	}
}

func (w *watcher) Read(data []byte) (int, error) {
	for {
		w.server.mu.Lock()
		w.catchUp()
		n, _ := w.unread.Read(data)
		end, changed, due := w.end, w.server.changed, w.bookmarkAt
		w.server.mu.Unlock()
		switch {
		case n > 0:
			return n, nil
		case end != nil:
			return 0, end
		}
		select {
		case <-changed:
		case <-time.After(time.Until(due)):
		case <-w.request.Context().Done():
			return 0, w.request.Context().Err()
		}
	}
}

func (w *watcher) Close() error {
	w.server.edit(func() {
		w.end = io.ErrClosedPipe
		delete(w.server.watches, w)
	})
	return nil
}
