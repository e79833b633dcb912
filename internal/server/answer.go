package server

import (
	"bufio"
	"io"
	"net/http"
	"sync"

	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/reads"
)

const noCache = "no-cache, private"

// writeSize is how much is gathered for one write. It must be above gzipThreshold.
const writeSize = 256 << 10

var bodyBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeSize) }}

// writeAnswer writes any answer but a watch.
func (s *Server) writeAnswer(w http.ResponseWriter, r *http.Request, answer *reads.Answer) {
	s.describeAnswer(w, answer)
	var err error
	switch {
	case answer.Failure != nil:
		writeError(w, r, answer.Failure)
	case answer.Response != nil:
		err = copyResponse(w, answer.Response)
	default:
		setContentType(w, answer.Format.Encoding.MediaType())
		err = writeBody(w, r, answer)
	}
	if err != nil {
		// The client must not take part of a body for the whole.
		klog.FromContext(r.Context()).V(3).Info("Gave up on an answer", "path", r.URL.Path, "err", err)
		panic(http.ErrAbortHandler)
	}
}

func setContentType(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", noCache)
}

func writeBody(w http.ResponseWriter, r *http.Request, answer *reads.Answer) (err error) {
	body := &compressIfLarge{w: w, accepted: acceptsGzip(r)}
	buffer, _ := bodyBuffers.Get().(*bufio.Writer)
	buffer.Reset(body)
	defer func() {
		buffer.Reset(nil)
		bodyBuffers.Put(buffer)
	}()

	if answer.List != nil {
		err = answer.Format.WriteList(buffer, *answer.List)
	} else {
		err = answer.Format.WriteObject(buffer, answer.Object)
	}
	if err != nil {
		return err
	}
	if err := buffer.Flush(); err != nil {
		return err
	}
	return body.Close()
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
