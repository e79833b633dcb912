package cache

import (
	"cmp"
	"fmt"
	"net/http"

	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// takeIdentity replaces the manager's clients in a new scope with clients of the scope's own
// credentials. They keep the options of the manager's client, such as DryRun and FieldOwner.
func (s *Scope) takeIdentity(options ScopeOptions) (err error) {
	sc, config := s.cache, rest.CopyConfig(cmp.Or(options.Config, s.config))
	if config.Host != s.config.Host {
		return fmt.Errorf("its Config is for %s, and the manager's for %s: a scope must use the manager's server", config.Host, s.config.Host)
	}
	config.Impersonate = ptr.Deref(options.Impersonate, config.Impersonate)
	config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	s.config = config
	if s.httpClient, err = rest.HTTPClientFor(config); err != nil {
		return err
	}
	if sc.identity, err = sc.pool.NewIdentity(config, s.httpClient); err != nil {
		return err
	}

	o := ptr.Deref(sc.clientOptions.Load(), client.Options{})
	o.HTTPClient, o.Scheme, o.Mapper, o.Cache = s.httpClient, s.GetScheme(), s.GetRESTMapper(), nil
	if s.client, err = sc.newRecordingClient(config, o); err != nil {
		return err
	}
	sc.live, s.apiReader = s.client, s.client
	return nil
}

// GetConfig returns the configuration with the scope's credentials.
func (s *Scope) GetConfig() *rest.Config { return s.config }

// GetHTTPClient returns an HTTP client with the scope's credentials.
func (s *Scope) GetHTTPClient() *http.Client { return s.httpClient }
