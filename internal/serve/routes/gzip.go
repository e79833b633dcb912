package routes

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"io"
	"net/http"
	"runtime"
	"sync"

	"github.com/klauspost/compress/flate"
	"golang.org/x/net/http/httpguts"
)

const (
	// gzipThreshold is the size from which compressing an answer pays. It is kube-apiserver's.
	gzipThreshold = 128 << 10
	// pieceThreshold is the same for one piece of an answer that is gzip anyway.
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
// a write. The pieces still form one member, since curl and browsers read only the first.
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

// deflate appends to out the blocks of what write supplies. They refer to nothing before them, and
// the client can decode them at once.
func deflate(out *bytes.Buffer, pool *sync.Pool, write func(io.Writer) error) error {
	if pool == &compressors {
		compressing <- struct{}{}
		defer func() { <-compressing }()
	}
	z, _ := pool.Get().(*flate.Writer)
	defer pool.Put(z)
	z.Reset(out)
	return cmp.Or(write(z), z.Flush())
}

func (m *gzipMember) start(out *bytes.Buffer) {
	if !m.started {
		m.started = true
		out.WriteString(gzipHeader)
	}
}

// add appends the next piece to out, and compresses it if it is large.
func (m *gzipMember) add(out *bytes.Buffer, piece []byte) {
	pool := &compressors
	if len(piece) < pieceThreshold {
		pool = &storers
	}
	m.start(out)
	m.checksum, m.size = crc32.Update(m.checksum, crc32.IEEETable, piece), m.size+uint32(len(piece))
	_ = deflate(out, pool, func(w io.Writer) error { // a bytes.Buffer has no errors
		_, err := w.Write(piece)
		return err
	})
}

// A segment is a piece that has been compressed ahead, and can be spliced into any member.
type segment struct {
	blocks         []byte
	checksum, size uint32
	// shift is x to the power of the number of bits in the piece, modulo the polynomial of CRC-32.
	// A checksum times that is what it contributes to the checksum of itself and the piece.
	shift uint32
}

// one is the polynomial 1, in the order of bits that CRC-32 has.
const one = 1 << 31

var zeros [32 << 10]byte

// newSegment compresses what write supplies.
func newSegment(write func(io.Writer) error) (segment, error) {
	s, shift := segment{}, ^uint32(one) // Update inverts its state on the way in and out
	var out bytes.Buffer
	err := deflate(&out, &compressors, func(z io.Writer) error {
		return write(writerFunc(func(p []byte) (int, error) {
			s.checksum, s.size = crc32.Update(s.checksum, crc32.IEEETable, p), s.size+uint32(len(p))
			return z.Write(p)
		}))
	})
	for left := int(s.size); left > 0; left -= len(zeros) {
		shift = crc32.Update(shift, crc32.IEEETable, zeros[:min(left, len(zeros))])
	}
	s.blocks, s.shift = bytes.Clone(out.Bytes()), ^shift
	return s, err
}

// splice counts a segment, whose blocks must be written next after out.
func (m *gzipMember) splice(out *bytes.Buffer, s segment) {
	m.start(out)
	sum, term := s.checksum, m.checksum
	for bit := uint32(one); bit != 0; bit >>= 1 {
		if s.shift&bit != 0 {
			sum ^= term
		}
		term = term>>1 ^ crc32.IEEE*(term&1) // times x
	}
	m.checksum, m.size = sum, m.size+s.size
}

// end appends what follows the last piece.
func (m *gzipMember) end(out *bytes.Buffer) {
	m.start(out)
	out.WriteString(lastBlock)
	out.Write(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(out.AvailableBuffer(), m.checksum), m.size))
}
