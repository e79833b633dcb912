package routes

import (
	"bufio"
	"io"
	"net/http"
	"sync"

	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/serve/reads"
)

const noCache = "no-cache, private"

// writeSize is how much is gathered for one write. It must be above gzipThreshold.
const writeSize = 256 << 10

var bodyBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeSize) }}

// writeAnswer writes any answer but a watch.
func (s *Server) writeAnswer(w http.ResponseWriter, r *reads.Request, answer *reads.Answer) {
	s.describeAnswer(w, r, answer)
	switch {
	case answer.Failure != nil:
		writeError(w, r.Request, answer.Failure)
	case answer.Response != nil:
		abortOn(r.Request, copyResponse(w, answer.Response))
	default:
		setContentType(w, answer.Format.Encoding.MediaType())
		abortOn(r.Request, writeBody(w, r.Request, func(body *bufio.Writer) error { return writeContent(body, answer) }))
	}
}

func setContentType(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", noCache)
}

// writeBody gathers the many small writes of produce into few, and compresses them if that pays.
func writeBody(w http.ResponseWriter, r *http.Request, produce func(*bufio.Writer) error) error {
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

// writeContent writes the object or list of an answer from a mirror.
func writeContent(w io.Writer, answer *reads.Answer) error {
	if answer.List != nil {
		return answer.Format.WriteList(w, *answer.List)
	}
	return answer.Format.WriteObject(w, answer.Object)
}

// abortOn breaks the connection or stream after an error, so that the client does
// not take part of a body for the whole.
func abortOn(r *http.Request, err error) {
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
