// Package top is kubefan top. It fetches a gateway's status and lays it out for a window of
// any size, either once or live on a terminal.
package top

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/kubefan/kubefan/internal/cli"
)

const minInterval = 100 * time.Millisecond

// Options configure Run.
type Options struct {
	// Output is one of cli.DocumentFormats, or empty for the report as text.
	Output   string
	Interval time.Duration

	Connection *genericclioptions.ConfigFlags
	In         io.Reader
	Out        io.Writer
}

// Run shows a gateway's status. On a terminal it keeps that current until the user
// quits or ctx ends. Elsewhere, or given an Output, it prints all of it once.
func Run(ctx context.Context, o Options) error {
	if o.Interval < minInterval {
		return fmt.Errorf("--interval must be at least %v", minInterval)
	}
	if _, err := cli.EncoderFor(o.Output); err != nil && o.Output != "" {
		return err
	}
	client, err := newStatusClient(o.Connection)
	if err != nil {
		return err
	}
	// Fetch once before taking over the terminal, since a credential plugin may need to prompt on it.
	first, err := client.fetch(ctx)
	if err != nil {
		return err
	}
	if o.Output != "" {
		return cli.PrintDocument(o.Out, o.Output, *first)
	}

	latest := report{status: first, at: time.Now()}
	terminal, ok := asTerminal(o.Out)
	if !ok {
		_, err := fmt.Fprintln(o.Out, strings.Join(latest.lines(unbounded), "\n"))
		return err
	}
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	s, err := openScreen(terminal, o.In, quit)
	if err != nil {
		return err
	}
	defer s.close()
	return keepShowing(ctx, s, latest, client.poll(ctx, latest, o.Interval))
}

func keepShowing(ctx context.Context, s *screen, latest report, reports <-chan report) error {
	// Also draw between reports, since the window may change its size.
	for ticks := time.Tick(minInterval); ; {
		if err := s.draw(latest.lines(s.size())); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case latest = <-reports:
		case <-ticks:
		}
	}
}
