package proxy

import (
	"io"
	"net/http"
	"slices"
	"sync/atomic"
)

// Stall keeps back all that matching streams receive, even their end, until release is
// called. That includes streams that open meanwhile. Nothing is lost.
//
// A stream is a watch that the server has accepted, or an upgraded connection.
func (p *Proxy) Stall(match Match) (release func()) { return p.stalls.add(match) }

// Cut ends the matching streams that are open, and loses what they have not yet delivered.
// To the client, it looks as though the server had ended them.
func (p *Proxy) Cut(match Match) {
	for _, s := range p.streamsThat(match) {
		_ = s.Close()
	}
}

// Opened returns how many matching streams there have been.
func (p *Proxy) Opened(match Match) int { return len(p.streamsThat(match)) }

// Open returns how many matching streams are open now.
func (p *Proxy) Open(match Match) int {
	return len(slices.DeleteFunc(p.streamsThat(match), func(s *stream) bool { return s.closed.Load() }))
}

func (p *Proxy) streamsThat(match Match) []*stream {
	p.mu.Lock()
	streams := slices.Clone(p.streams)
	p.mu.Unlock()
	return slices.DeleteFunc(streams, func(s *stream) bool { return !match(s.request) })
}

// A stream is the body of a watch or of an upgraded connection, as the client reads it.
type stream struct {
	request *http.Request
	body    io.ReadCloser
	stalls  *pauses
	closed  atomic.Bool
}

// openStream replaces the body of a response with a stream.
func (p *Proxy) openStream(r *http.Request, response *http.Response) {
	s := &stream{request: r, body: response.Body, stalls: &p.stalls}
	if toServer, upgraded := response.Body.(io.Writer); upgraded {
		response.Body = struct {
			*stream
			io.Writer
		}{s, toServer}
	} else {
		if p.Rewrite != nil {
			s.body = rewriteFrames(s.body, response.Header, func(frame []byte) []byte { return p.Rewrite(r, frame) })
		}
		if p.Delay > 0 {
			s.body = delayBody(r.Context(), s.body, p.Delay)
		}
		response.Body = s
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.streams = append(p.streams, s)
}

func (s *stream) Read(data []byte) (int, error) {
	// The stall is checked after the read, so that it also catches a read that was already waiting.
	n, err := s.body.Read(data)
	if err := s.stalls.wait(s.request); err != nil {
		return 0, err
	}
	if s.closed.Load() {
		return 0, io.EOF
	}
	return n, err
}

func (s *stream) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	return s.body.Close()
}
