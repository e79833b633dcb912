package routes

import (
	"bufio"
	"io"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/reads"
)

// NoCache is the Cache-Control of kube-apiserver's answers.
const NoCache = "no-cache, private"

// WriteSize is how much is gathered for one write. It must be above gzipThreshold.
const WriteSize = 256 << 10

var bodyBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, WriteSize) }}

// Answer writes any answer but a watch.
func (w *Response) Answer(r *reads.Request, answer *reads.Answer) {
	w.Describe(r, answer)
	switch {
	case answer.Failure != nil:
		WriteError(w, r.Request, answer.Failure)
	case answer.Response != nil:
		AbortOn(r.Request, copyResponse(w, answer.Response))
	default:
		SetContentType(w, answer.Format.Encoding.MediaType())
		AbortOn(r.Request, WriteBody(w, r.Request, func(body *bufio.Writer) error { return WriteContent(body, answer) }))
	}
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

// WriteBody gathers the many small writes of produce into few, and compresses them if that pays.
func WriteBody(w http.ResponseWriter, r *http.Request, produce func(*bufio.Writer) error) error {
	body := &compressIfLarge{w: w, accepted: acceptsGzip(r)}
	buffer, _ := bodyBuffers.Get().(*bufio.Writer)
	buffer.Reset(body)
	defer func() {
		buffer.Reset(nil)
		bodyBuffers.Put(buffer)
	}()

	if err := produce(buffer); err != nil {
		return err
	}
	if err := buffer.Flush(); err != nil {
		return err
	}
	return body.Close()
}

// WriteContent writes the object or list of an answer from a mirror.
func WriteContent(w io.Writer, answer *reads.Answer) error {
	if answer.List != nil {
		return answer.Format.WriteList(w, *answer.List)
	}
	return answer.Format.WriteObject(w, answer.Object)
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
