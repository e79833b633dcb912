package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"
)

// maxReadsAhead bounds what copyLate keeps. Past it, the sender has to wait.
const maxReadsAhead = 1 << 12

// copyLate copies as io.Copy does, but before each write it calls await with the time at
// which those bytes were read. It reads on meanwhile, so that a delay does not limit
// throughput. Afterwards the caller must end ctx and close from, to stop the reading.
func copyLate(ctx context.Context, to io.Writer, from io.Reader, await func(readAt time.Time) error) error {
	type chunk struct {
		data   []byte
		err    error
		readAt time.Time
	}
	chunks := make(chan chunk, maxReadsAhead)
	go func() {
		defer close(chunks)
		buffer := make([]byte, 32<<10)
		for err := error(nil); err == nil; {
			var n int
			n, err = from.Read(buffer)
			select {
			case chunks <- chunk{bytes.Clone(buffer[:n]), err, time.Now()}:
			case <-ctx.Done():
				return
			}
		}
	}()

	for c := range chunks {
		if len(c.data) > 0 {
			if err := await(c.readAt); err != nil {
				return err
			}
			if _, err := to.Write(c.data); err != nil {
				return err
			}
		}
		if c.err != nil && !errors.Is(c.err, io.EOF) {
			return c.err
		}
	}
	return ctx.Err()
}

// delayBody returns a body that gives each byte of another after a delay.
func delayBody(ctx context.Context, body io.ReadCloser, delay time.Duration) io.ReadCloser {
	ctx, cancel := context.WithCancel(ctx)
	reader, writer := io.Pipe()
	go func() {
		defer cancel()
		writer.CloseWithError(copyLate(ctx, writer, body, func(readAt time.Time) error {
			select {
			case <-time.After(delay - time.Since(readAt)):
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}))
	}()
	return &delayedBody{reader, body, cancel}
}

type delayedBody struct {
	*io.PipeReader
	original io.Closer
	cancel   context.CancelFunc
}

func (b *delayedBody) Close() error {
	b.cancel()
	return errors.Join(b.PipeReader.Close(), b.original.Close())
}
