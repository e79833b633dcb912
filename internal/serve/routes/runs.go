package routes

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"slices"

	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// runWriterMemory is what a runWriter takes for a run that is not in the cache.
const runWriterMemory = 2 * smallWriteSize

// A runWriter writes runs of objects into a gzip member.
type runWriter struct {
	w       *Response
	member  *gzipMember
	pending bytes.Buffer // of the member, and yet to be written
}

// write takes a run from wire.Run.Cut.
func (z *runWriter) write(run wire.Run) error {
	defer z.w.backlog.Clear()
	if s, ok := z.w.server.states.get(run); ok {
		z.w.backlog.Hold(0, s.blocks) // since the cache may let go of it
		z.member.splice(&z.pending, s)
		if err := z.flush(); err != nil {
			return err
		}
		_, err := z.w.Write(s.blocks)
		return err
	}

	z.w.backlog.Hold(int64(run.Size())) // a slow client keeps these objects alive after they have changed
	buffer := bufio.NewWriterSize(writerFunc(func(p []byte) (int, error) {
		for piece := range slices.Chunk(p, smallWriteSize) {
			z.member.add(&z.pending, piece)
			if err := z.flush(); err != nil {
				return 0, err
			}
		}
		return len(p), nil
	}), smallWriteSize)
	return cmp.Or(run.Write(buffer), buffer.Flush())
}

func (z *runWriter) flush() error {
	_, err := z.pending.WriteTo(z.w)
	return err
}

// isWorthCompressing reports whether an answer is a list that its client should get in gzip.
func isWorthCompressing(r *reads.Request, answer *reads.Answer) bool {
	if answer.List == nil || !acceptsGzip(r.Request) {
		return false
	}
	if answer.Format.Metadata == "" || answer.List.Size <= gzipThreshold {
		return answer.List.Size > gzipThreshold
	}
	// Only writing the metadata shows how much of the objects it is.
	size := 0
	return answer.Format.WriteList(writerFunc(func(p []byte) (int, error) {
		if size += len(p); size > gzipThreshold {
			return 0, io.ErrShortWrite
		}
		return len(p), nil
	}), *answer.List.List) != nil
}

// writeCompressedList requires that runWriterMemory has been taken.
func (w *Response) writeCompressedList(answer *reads.Answer) error {
	head, items, tail, err := answer.Format.SplitList(*answer.List.List)
	if err != nil {
		return err
	}
	announceGzip(w)
	z := &runWriter{w: w, member: new(gzipMember)}
	z.member.add(&z.pending, head)
	for len(items.Objects) > 0 {
		var run wire.Run
		run, items = items.Cut()
		if err := z.write(run); err != nil {
			return err
		}
	}
	z.member.add(&z.pending, tail)
	z.member.end(&z.pending)
	return z.flush()
}
