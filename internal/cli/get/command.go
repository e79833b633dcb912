package get

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/bulk"
	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/kube/viewpath"
)

// A command is one call of Run or Watch: what it reads, and where it prints.
type command struct {
	client  *bulk.Client
	queries []query
	printer *printer
	console *cli.Console
	inView  bool
}

// newCommand checks the options first, so that a mistake is reported even if the cluster is
// unreachable. It then asks the cluster what the kinds mean. The caller must close the client.
func newCommand(ctx context.Context, o Options, watching bool) (*command, error) {
	targets, err := parseTargets(o.Args)
	if err != nil {
		return nil, err
	}
	if _, err := viewpath.Parse(cmp.Or(o.View, viewpath.Mine)); err != nil {
		return nil, fmt.Errorf("invalid --view: %w", err)
	}
	filter, err := newFilter(o, targets)
	if err != nil {
		return nil, err
	}
	printer, err := newPrinter(o, watching, o.readsAllNamespaces() || len(filter.namespaces) > 1)
	if err != nil {
		return nil, err
	}

	o.Connection.WithWrapConfigFn(func(config *rest.Config) *rest.Config {
		config.WarningHandlerWithContext = o.Console
		config.QPS = -1 // no rate limit, since the arguments already bound the number of requests
		return config
	})
	config, err := cli.LoadConfig(o.Connection)
	if err != nil {
		return nil, err
	}
	if len(filter.namespaces) == 0 {
		namespace, _, err := o.Connection.ToRawKubeConfigLoader().Namespace()
		if err != nil {
			return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
		}
		filter.namespaces = []string{namespace}
	}

	kinds, err := newKindResolver(ctx, o.Connection, o.Console)
	if err != nil {
		return nil, fmt.Errorf("cannot read the API of %s: %w", config.Host, err)
	}
	queries, err := filter.queries(ctx, kinds, targets)
	if err != nil {
		return nil, err
	}
	if watching {
		config.Dial = (&reportingDialer{console: o.Console}).dial
	}
	if printer.tables != nil {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return askForTables{next} })
	}
	if o.View != "" {
		if err := cli.CheckGateway(ctx, config); err != nil {
			return nil, fmt.Errorf("--view needs a gateway: %w", err)
		}
		config.Host = viewpath.URL(config.Host, o.View)
	}
	_, view := viewpath.Split(config.Host)
	client, err := bulk.New(config)
	if err != nil {
		return nil, err
	}
	return &command{client: client, queries: queries, printer: printer, console: o.Console, inView: view != ""}, nil
}
