package main

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/procfs"
)

// slowWindow is how much of an answer a slow client takes before it has read any.
const slowWindow = 64 << 10

// connectSlowly is connect for a client that will not keep up.
func (s *server) connectSlowly(ctx context.Context, token string) (*client, error) {
	return s.connectWith(ctx, token, &http.HTTP2Config{MaxReceiveBufferPerStream: slowWindow})
}

// trickle copies 32 KiB a second, which is too fast for --stall-timeout, until the deadline or an error.
func trickle(ctx context.Context, dst io.Writer, body io.Reader, deadline time.Time) error {
	for time.Now().Before(deadline) {
		if _, err := io.CopyN(dst, body, 32<<10); err != nil {
			return err
		}
		if err := sleep(ctx, min(time.Second, time.Until(deadline))); err != nil {
			return err
		}
	}
	return nil
}

// peakRSS returns the most resident memory that the server has had, the executable's pages included.
func (s *server) peakRSS() (float64, error) {
	process, err := procfs.NewProc(s.pid)
	if err != nil {
		return 0, err
	}
	memory, err := process.NewStatus()
	return float64(memory.VmHWM), err
}

// withinTwice makes a row that is judged by whether a peak is within twice --memory-limit.
func withinTwice(work string, peak float64, limitMiB int) row {
	return row{work: work, gateway: size(peak)}.judged(peak/(1<<20), atMost(float64(2*limitMiB)), " MiB")
}
