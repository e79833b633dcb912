package routes

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"net/http"
	"runtime"
	"sync"

	"github.com/klauspost/compress/flate"
	"golang.org/x/net/http/httpguts"
)

const (
	// gzipThreshold is the size from which compressing an answer pays. It is kube-apiserver's.
	gzipThreshold = 128 << 10
	// pieceThreshold is the same for one piece of a stream that is gzip anyway.
	pieceThreshold = 16 << 10
)

func acceptsGzip(r *http.Request) bool {
	return httpguts.HeaderValuesContainsToken(r.Header["Accept-Encoding"], "gzip")
}

func announceGzip(w http.ResponseWriter) {
	w.Header().Set("Content-Encoding", "gzip")
	w.Header().Add("Vary", "Accept-Encoding")
}

// A gzipMember writes the format of RFC 1952 a piece at a time. The zero value is ready to use.
//
// A gzip.Writer would hold a megabyte of compressor for as long as its client takes to read.
// Here each piece is compressed by itself, so a compressor is only borrowed, and never during
// a write. The pieces still form one member, since browsers read only the first.
type gzipMember struct {
	started        bool
	checksum, size uint32
}

const (
	gzipHeader = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff" // deflate, with no name or time
	lastBlock  = "\x01\x00\x00\xff\xff"                     // stored, and empty
)

var (
	compressors = sync.Pool{New: func() any { return newDeflater(flate.BestSpeed) }}
	storers     = sync.Pool{New: func() any { return newDeflater(flate.NoCompression) }}
	// compressing bounds the compressors in use. More than one to a core would gain nothing.
	compressing = make(chan struct{}, runtime.GOMAXPROCS(0))
)

func newDeflater(level int) *flate.Writer {
	z, _ := flate.NewWriter(nil, level) // the level is valid
	return z
}

// add appends the next piece to out, in a form that the client can decode at once.
func (m *gzipMember) add(out *bytes.Buffer, piece []byte) {
	if !m.started {
		m.started = true
		out.WriteString(gzipHeader)
	}
	m.checksum, m.size = crc32.Update(m.checksum, crc32.IEEETable, piece), m.size+uint32(len(piece))

	pool := &storers
	if len(piece) >= pieceThreshold {
		pool = &compressors
		compressing <- struct{}{}
		defer func() { <-compressing }()
	}
	z, _ := pool.Get().(*flate.Writer)
	defer pool.Put(z)
	z.Reset(out)
	_, _ = z.Write(piece) // a bytes.Buffer has no errors
	_ = z.Flush()
}

// end appends what follows the last piece.
func (m *gzipMember) end(out *bytes.Buffer) {
	out.WriteString(lastBlock)
	out.Write(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(out.AvailableBuffer(), m.checksum), m.size))
}
