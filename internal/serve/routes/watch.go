package routes

import (
	"net/http"

	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/reads"
)

// serveWatch sends the events of a watch until either end is done. woken is raised by
// the request's Wake.
func (s *Server) serveWatch(w *Response, r *reads.Request, answer *reads.Answer, woken wakeup.Signal) {
	watch := answer.Watch
	defer watch.Stop()
	p, err := newPump(w, r, answer, woken)
	if err != nil {
		w.Fail(r, err)
		return
	}
	defer p.backlog.Close()
	s.Track(watch)
	defer s.Untrack(watch)
	w.CountWatches(1)
	defer w.CountWatches(-1)

	w.Describe(r, answer)
	if wsstream.IsWebSocketRequest(r.Request) {
		serveWebSocket(w, r, p)
		return
	}
	SetContentType(w, watch.Framing.StreamType())
	out := &httpStream{w: w, framing: watch.Framing, format: answer.Format}
	if compressesState(r, watch) {
		out.gzip = new(gzipMember)
		announceGzip(w)
		defer out.endGzip()
	}
	w.WriteHeader(http.StatusOK)
	if out.sendRuns(watch) == nil && w.FlushError() == nil {
		p.run(r.Context(), out.send)
	}
}

func compressesState(r *reads.Request, watch *reads.Watch) bool {
	return watch.InitialSize > gzipThreshold && acceptsGzip(r.Request)
}
