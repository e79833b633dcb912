package proxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

// ReadFrame returns the next frame of a watch: a line of JSON, or a protobuf message
// without the length that precedes it.
func ReadFrame(r *bufio.Reader, protobuf bool) ([]byte, error) {
	if !protobuf {
		line, err := r.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(line) > 0 {
			err = io.ErrUnexpectedEOF
		}
		return line, err
	}
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(r, frame)
	return frame, err
}

// rewriteBody applies Rewrite to an answer that is not a stream.
func (p *Proxy) rewriteBody(r *http.Request, response *http.Response) error {
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	response.Body = io.NopCloser(bytes.NewReader(p.Rewrite(r, body)))
	response.ContentLength = -1 // it may have changed
	response.Header.Del("Content-Length")
	return nil
}

// A frameRewriter is the body of a watch with each frame replaced.
type frameRewriter struct {
	io.Closer
	frames   *bufio.Reader
	protobuf bool
	rewrite  func([]byte) []byte
	unread   bytes.Buffer // the rest of the current frame
}

func rewriteFrames(body io.ReadCloser, header http.Header, rewrite func([]byte) []byte) io.ReadCloser {
	protobuf := strings.HasPrefix(header.Get("Content-Type"), runtime.ContentTypeProtobuf)
	return &frameRewriter{Closer: body, frames: bufio.NewReader(body), protobuf: protobuf, rewrite: rewrite}
}

func (f *frameRewriter) Read(data []byte) (int, error) {
	for f.unread.Len() == 0 {
		frame, err := ReadFrame(f.frames, f.protobuf)
		if err != nil {
			return 0, err
		}
		frame = f.rewrite(frame)
		if f.protobuf && len(frame) > 0 {
			f.unread.Write(binary.BigEndian.AppendUint32(nil, uint32(len(frame))))
		}
		f.unread.Write(frame)
	}
	return f.unread.Read(data)
}
