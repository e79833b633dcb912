// Package top is kubefan top. It fetches a gateway's status and lays it out for a window of
// any size, either once or live on a terminal.
package top

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/kube/status"
)

const (
	minInterval = 100 * time.Millisecond
	// statusTimeout is the default of --request-timeout. A gateway whose upstream has
	// just gone may take half of it to find that out.
	statusTimeout = 10 * time.Second
)

// Options configure Run.
type Options struct {
	// Output is one of cli.DocumentFormats, or empty for the view.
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
	source, err := newStatusSource(o.Connection)
	if err != nil {
		return err
	}
	// Before the terminal is taken over, since a credential plugin may need it.
	first, err := source.fetch(ctx)
	if err != nil {
		return err
	}
	if o.Output != "" {
		return cli.PrintDocument(o.Out, o.Output, *first)
	}

	report := topReport{status: first, at: time.Now()}
	terminal, ok := asTerminal(o.Out)
	if !ok {
		_, err := fmt.Fprintln(o.Out, strings.Join(report.lines(unbounded), "\n"))
		return err
	}
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	s, err := openScreen(terminal, o.In, quit)
	if err != nil {
		return err
	}
	defer s.close()
	return keepShowing(ctx, s, report, source.poll(ctx, report, o.Interval))
}

func keepShowing(ctx context.Context, s *screen, report topReport, reports <-chan topReport) error {
	// Between reports the window may change its size.
	for ticks := time.Tick(minInterval); ; {
		if err := s.draw(report.lines(s.size())); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case report = <-reports:
		case <-ticks:
		}
	}
}

// A statusSource is a gateway's status route.
type statusSource struct {
	client    *http.Client
	host, url string
}

func newStatusSource(flags *genericclioptions.ConfigFlags) (*statusSource, error) {
	config, err := cli.LoadConfig(flags)
	if err != nil {
		return nil, err
	}
	if config.Timeout == 0 {
		config.Timeout = statusTimeout
	}
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(config)
	return &statusSource{client: client, host: config.Host, url: base.JoinPath(status.Path).String()}, err
}

// poll yields a report at each interval. One that has an error keeps the last status.
func (s *statusSource) poll(ctx context.Context, last topReport, interval time.Duration) <-chan topReport {
	reports := make(chan topReport)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(interval):
			}
			if current, err := s.fetch(ctx); err != nil {
				last.err = err
			} else {
				last = topReport{status: current, at: time.Now()}
			}
			select {
			case <-ctx.Done():
			case reports <- last:
			}
		}
	}()
	return reports
}

func (s *statusSource) fetch(ctx context.Context) (*status.Status, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := s.client.Do(req)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, fmt.Errorf("cannot trust %s: %w; give the gateway's --certificate-authority and, through a port-forward, its --tls-server-name", s.host, errors.Unwrap(err))
	} else if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", s.host, errors.Unwrap(err))
	}
	defer resp.Body.Close()

	fromKubefan := resp.Header.Get(status.SourceHeader) == status.SourceMirror
	switch code := resp.StatusCode; {
	case code == http.StatusNotFound, !fromKubefan && (code == http.StatusForbidden || code == http.StatusOK):
		return nil, fmt.Errorf("%s is not a kubefan gateway that serves %s; name one with --server or --context", s.host, status.Path)
	case code == http.StatusForbidden:
		return nil, fmt.Errorf(`%s; it takes a ClusterRoleBinding to a ClusterRole with the rule {nonResourceURLs: [%q], verbs: ["get"]}`, refusalOf(resp), status.Path)
	case code != http.StatusOK:
		return nil, fmt.Errorf("%s gave no status: %s", s.host, refusalOf(resp))
	}
	current := &status.Status{}
	if err := json.NewDecoder(resp.Body).Decode(current); err != nil {
		return nil, fmt.Errorf("cannot read the status of %s: %w", s.host, err)
	}
	return current, nil
}

// refusalOf returns the message of a Status, or else the HTTP status.
func refusalOf(resp *http.Response) string {
	var failure metav1.Status
	_ = json.NewDecoder(resp.Body).Decode(&failure)
	return cmp.Or(failure.Message, resp.Status)
}
