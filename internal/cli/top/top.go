// Package top is kubefan top. It fetches the status of a gateway, or of all the replicas that a
// chart has installed, and lays it out for a window of any size, either once or live on a terminal.
package top

import (
	"cmp"
	"context"
	"errors"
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

	// Gateway is the NAMESPACE/NAME of an install. If it is empty, the connection's server is shown if
	// that is a gateway, and otherwise the install that it has.
	Gateway, GatewayCAFile string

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
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	// Fetch once before taking over the terminal, since a credential plugin may need to prompt on it.
	source, first, err := connect(ctx, o)
	if err != nil {
		return err
	}
	if o.Output != "" {
		return cli.PrintDocument(o.Out, o.Output, *first)
	}

	latest := report{overview: first, at: time.Now()}
	terminal, ok := asTerminal(o.Out)
	if !ok {
		_, err := fmt.Fprintln(o.Out, strings.Join(latest.lines(unbounded), "\n"))
		return err
	}
	s, err := openScreen(terminal, o.In, quit)
	if err != nil {
		return err
	}
	defer s.close()
	return keepShowing(ctx, s, latest, poll(ctx, source, latest, o.Interval))
}

// A source is one gateway, or an install.
type source interface {
	fetch(context.Context) (*overview, error)
}

// connect returns the source that the options lead to, and its first answer.
func connect(ctx context.Context, o Options) (source, *overview, error) {
	config, err := cli.LoadConfig(o.Connection)
	if err != nil {
		return nil, nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, statusTimeout)
	if o.Gateway == "" {
		client, err := newStatusClient(config)
		if err != nil {
			return nil, nil, err
		}
		if first, err := client.fetch(ctx); !errors.Is(err, errNotAGateway) {
			return client, first, err
		}
	}
	found, err := findInstall(ctx, config, o)
	if err != nil {
		return nil, nil, err
	}
	first, err := found.fetch(ctx)
	return found, first, err
}

// poll sends a report at each interval until ctx ends. If a fetch fails, the report has the error
// and the last overview that was fetched.
func poll(ctx context.Context, from source, last report, interval time.Duration) <-chan report {
	reports := make(chan report)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(interval):
			}
			if current, err := from.fetch(ctx); err != nil {
				last.err = err
			} else {
				last = report{overview: current, at: time.Now()}
			}
			select {
			case <-ctx.Done():
			case reports <- last:
			}
		}
	}()
	return reports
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
