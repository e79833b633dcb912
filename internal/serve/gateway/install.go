package gateway

import (
	"context"
	"errors"
	"strings"

	"github.com/kubefan/kubefan/internal/kube/install"
	"github.com/kubefan/kubefan/internal/serve/authority"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
	"github.com/kubefan/kubefan/internal/serve/webhook"
)

// InstallOptions are those of a gateway that runs in the cluster that it serves, as the chart's does.
type InstallOptions struct {
	Service  string // NAMESPACE/NAME
	CA       authority.Options
	Injector string // the name of its MutatingWebhookConfiguration
}

// installed has the parts that InstallOptions ask for. Each is nil if they do not.
type installed struct {
	keeper  *authority.Keeper
	webhook *webhook.Webhook
}

// newInstalled does not contact the cluster. If there is to be a keeper, it tells the host's options so.
func newInstalled(o InstallOptions, host *host.Options) (parts installed, err error) {
	switch {
	case o.CA.Secret == "" && (len(o.CA.Hosts) > 0 || o.CA.NodeService != "" || o.CA.APIService != ""):
		return parts, errors.New("--tls-hosts, --node-service and --api-service have no use without --ca-secret")
	case o.CA.Secret == "" && o.Injector == "":
		return parts, nil
	case o.CA.Secret != "" && host.TLSCertFile+host.CertDir != "":
		return parts, errors.New("--ca-secret cannot be given with --tls-cert-file or --cert-dir")
	case host.Upstream == nil:
		return parts, errors.New("no upstream is configured")
	}
	service, err := install.ParseName("--service", o.Service)
	if err != nil {
		return parts, err
	}
	if o.CA.Secret != "" {
		o.CA.WebhookConfiguration = o.Injector
		if parts.keeper, err = authority.New(host.Upstream, service, o.CA); err != nil {
			return parts, err
		}
		host.Certificate = parts.keeper.Certificate
	}
	if o.Injector != "" {
		parts.webhook, err = webhook.New(host.Upstream, service)
	}
	return parts, err
}

func (i installed) start(ctx context.Context) error {
	if i.keeper == nil {
		return nil
	}
	return i.keeper.Start(ctx)
}

func (i installed) run(ctx context.Context) {
	if i.keeper != nil {
		i.keeper.Run(ctx)
	}
}

// routes serves the webhook, to callers with no credential too.
func (i installed) routes(next routes.Handler) routes.Handler {
	if i.webhook == nil {
		return next
	}
	return func(w *routes.Response, r *reads.Request) {
		if strings.HasPrefix(r.URL.Path, webhook.PathPrefix) {
			i.webhook.ServeHTTP(w, r.Request)
		} else {
			next(w, r)
		}
	}
}
