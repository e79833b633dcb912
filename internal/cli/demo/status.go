package demo

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubefan/kubefan/internal/serve/gateway"
)

const (
	redrawInterval = 250 * time.Millisecond // on a terminal
	appendInterval = 5 * time.Second        // elsewhere, at most
)

type status struct {
	gateway.Stats
	events int64
}

func (s status) String() string {
	return fmt.Sprintf("watches: %d served, %d held upstream | events to node agents: %d", s.WatchesServed, s.WatchesUpstream, s.events)
}

// showStatus prints the current status, and keeps it up to date until ctx ends.
func showStatus(ctx context.Context, out io.Writer, current func() status) {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		redrawStatus(ctx, file, current)
	} else {
		appendStatus(ctx, out, current)
	}
}

// redrawStatus keeps one line up to date.
func redrawStatus(ctx context.Context, terminal *os.File, current func() status) {
	wait.UntilWithContext(ctx, func(context.Context) {
		line := current().String()
		// A carriage return cannot get back to the start of a line that has wrapped.
		if width, _, err := term.GetSize(int(terminal.Fd())); err == nil && width > 0 {
			line = line[:min(len(line), width-1)]
		}
		fmt.Fprintf(terminal, "\r%s\x1b[K", line)
	}, redrawInterval)
	fmt.Fprintln(terminal)
}

// appendStatus prints a plain line whenever the numbers of watches have changed.
func appendStatus(ctx context.Context, out io.Writer, current func() status) {
	var printed *status
	wait.UntilWithContext(ctx, func(context.Context) {
		if now := current(); printed == nil || now.Stats != printed.Stats {
			fmt.Fprintln(out, now)
			printed = &now
		}
	}, appendInterval)
}
