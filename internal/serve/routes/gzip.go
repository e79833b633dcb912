package routes

import (
	"bytes"
	"io"
	"net/http"
	"sync"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/net/http/httpguts"
)

const (
	// gzipThreshold is the size from which compressing an answer pays. It is kube-apiserver's.
	gzipThreshold = 128 << 10
	// memberThreshold is the same for one write to a stream that is gzip anyway.
	memberThreshold = 16 << 10
)

// A gzipPool holds compressors of one level. They are too large to leave with an idle watch.
type gzipPool struct {
	level   int
	writers sync.Pool
}

var (
	compressors = gzipPool{level: gzip.BestSpeed}
	storers     = gzipPool{level: gzip.NoCompression}
)

func (p *gzipPool) get(w io.Writer) *gzip.Writer {
	z, ok := p.writers.Get().(*gzip.Writer)
	if !ok {
		z, _ = gzip.NewWriterLevel(nil, p.level) // the level is valid
	}
	z.Reset(w)
	return z
}

func acceptsGzip(r *http.Request) bool {
	return httpguts.HeaderValuesContainsToken(r.Header["Accept-Encoding"], "gzip")
}

func announceGzip(w http.ResponseWriter) {
	w.Header().Set("Content-Encoding", "gzip")
	w.Header().Add("Vary", "Accept-Encoding")
}

// compressIfLarge compresses a body if its first write is large.
type compressIfLarge struct {
	w        http.ResponseWriter
	accepted bool

	started    bool
	z          *gzip.Writer
	compressed bytes.Buffer // gathers the compressor's many small writes
}

func (c *compressIfLarge) Write(p []byte) (int, error) {
	if !c.started && c.accepted && len(p) > gzipThreshold {
		announceGzip(c.w)
		c.z = compressors.get(&c.compressed)
	}
	if c.started = true; c.z == nil {
		return c.w.Write(p)
	}
	n, err := c.z.Write(p)
	if err == nil && c.compressed.Len() >= gzipThreshold {
		_, err = c.compressed.WriteTo(c.w)
	}
	return n, err
}

func (c *compressIfLarge) Close() error {
	if c.z == nil {
		return nil
	}
	defer compressors.writers.Put(c.z)
	if err := c.z.Close(); err != nil {
		return err
	}
	_, err := c.compressed.WriteTo(c.w)
	return err
}

// writeGzipMember writes p as a whole gzip member. A stream of members is itself
// gzip, and needs no state to be kept between them.
func writeGzipMember(out *bytes.Buffer, p []byte) error {
	pool := &storers
	if len(p) >= memberThreshold {
		pool = &compressors
	}
	z := pool.get(out)
	defer pool.writers.Put(z)
	if _, err := z.Write(p); err != nil {
		return err
	}
	// Without this, Go's reader holds the data back until the next member begins.
	if err := z.Flush(); err != nil {
		return err
	}
	return z.Close()
}
