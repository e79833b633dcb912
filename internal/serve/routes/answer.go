package routes

import (
	"bufio"
	"io"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/reads"
)

// NoCache is the Cache-Control of kube-apiserver's answers.
const NoCache = "no-cache, private"

// Answer writes any answer but a watch.
func (w *Response) Answer(r *reads.Request, answer *reads.Answer) {
	defer answer.List.Release()
	send, err := w.prepareContent(r, answer)
	if err != nil {
		answer = &reads.Answer{Failure: err}
	}
	w.Describe(r, answer)
	switch {
	case answer.Failure != nil:
		WriteError(w, r.Request, answer.Failure)
	case answer.Response != nil:
		AbortOn(r.Request, copyResponse(forwardingWriter{w}, answer.Response))
	default:
		SetContentType(w, answer.Format.Encoding.MediaType())
		AbortOn(r.Request, send())
	}
}

// prepareContent takes the memory for writing an object or list, or fails with 429. It returns
// what writes that, and nil for any other answer.
func (w *Response) prepareContent(r *reads.Request, answer *reads.Answer) (send func() error, _ error) {
	var size int
	switch {
	case isWorthCompressing(r, answer):
		return func() error { return w.writeCompressedList(answer) }, r.Memory.Take(runWriterMemory)
	case answer.List != nil:
		size = answer.List.Size
	case answer.Object != nil:
		size = len(answer.Object.Raw)
	default:
		return nil, nil
	}
	body, err := w.NewBody(r, size)
	return func() error {
		return body.Send(func(out *bufio.Writer) error { return WriteContent(out, r, answer) })
	}, err
}

// Fail answers with the status of an error.
func (w *Response) Fail(r *reads.Request, err error) { w.Answer(r, &reads.Answer{Failure: err}) }

// Describe counts an answer, and sets the headers that say where it is from and what it warns of.
func (w *Response) Describe(r *reads.Request, answer *reads.Answer) {
	if w.Count(r, answer); answer.Forwarded {
		w.Header().Set(status.SourceHeader, status.SourceUpstream)
	} else {
		w.Header().Set(status.SourceHeader, status.SourceMirror)
	}
	if len(answer.Warnings) > 0 {
		w.Header()["Warning"] = answer.Warnings
	}
}

// WriteError writes the status of an error. Unlike Fail, it counts nothing.
func WriteError(w http.ResponseWriter, r *http.Request, err error) {
	w.Header().Set("Cache-Control", NoCache)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	responsewriters.ErrorNegotiated(err, scheme.Codecs, schema.GroupVersion{Version: "v1"}, w, r)
}

// SetContentType also keeps the answer out of caches.
func SetContentType(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", NoCache)
}

// AbortOn breaks the connection or stream after an error, so that the client does
// not take part of a body for the whole.
func AbortOn(r *http.Request, err error) {
	if err != nil {
		klog.FromContext(r.Context()).V(3).Info("Gave up on an answer", "path", r.URL.Path, "err", err)
		panic(http.ErrAbortHandler)
	}
}

func copyResponse(w http.ResponseWriter, resp *http.Response) error {
	defer func() { _ = resp.Body.Close() }()
	header := w.Header()
	for name, values := range resp.Header {
		if _, own := header[name]; !own && name != "Connection" {
			header[name] = values
		}
	}
	w.WriteHeader(resp.StatusCode)
	_, err := io.Copy(w, resp.Body)
	return err
}
