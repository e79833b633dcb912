package get

import (
	"context"
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/bulk"
	"github.com/kubefan/kubefan/internal/cli"
)

// A session is what one call of Run or Watch works with.
type session struct {
	client   *bulk.Client
	subjects []subject
	printer  *printer
	console  *cli.Console
}

// open checks the options, and only then turns to the cluster.
func open(ctx context.Context, o Options, watching bool) (*session, error) {
	targets, err := parseTargets(o.Args)
	if err != nil {
		return nil, err
	}
	scope, err := newScope(o, targets)
	if err != nil {
		return nil, err
	}
	printer, err := newPrinter(o, watching, o.AllNamespaces || len(scope.namespaces) > 1)
	if err != nil {
		return nil, err
	}

	o.Connection.WithWrapConfigFn(func(config *rest.Config) *rest.Config {
		config.WarningHandlerWithContext = o.Console
		config.QPS = -1 // the arguments bound the number of requests
		return config
	})
	config, err := cli.LoadConfig(o.Connection)
	if err != nil {
		return nil, err
	}
	if len(scope.namespaces) == 0 {
		namespace, _, err := o.Connection.ToRawKubeConfigLoader().Namespace()
		if err != nil {
			return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
		}
		scope.namespaces = []string{namespace}
	}

	kinds, err := discoverKinds(ctx, o.Connection, o.Console)
	if err != nil {
		return nil, fmt.Errorf("cannot read the API of %s: %w", config.Host, err)
	}
	subjects, err := scope.subjects(ctx, kinds, targets)
	if err != nil {
		return nil, err
	}
	if watching {
		config.Dial = (&dialer{console: o.Console}).dial
	}
	client, err := bulk.New(config)
	if err != nil {
		return nil, err
	}
	return &session{client: client, subjects: subjects, printer: printer, console: o.Console}, nil
}
