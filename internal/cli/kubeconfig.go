package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubefan/kubefan/internal/kube/status"
)

// LoadConfig returns the config that kubectl would make of the flags and the kubeconfig. If
// neither names a cluster it fails, where kubectl would try localhost:8080.
func LoadConfig(flags *genericclioptions.ConfigFlags) (*rest.Config, error) {
	config, err := flags.ToRESTConfig()
	if err != nil && !clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	if err != nil || config.Host == clientcmd.ClusterDefaults.Server && !namesServer(flags, config.Host) {
		return nil, errors.New("found no cluster; set KUBECONFIG, or give --kubeconfig, --context or --server")
	}
	return config, nil
}

// namesServer reports whether the user gave that server, in the kubeconfig or with --server.
func namesServer(flags *genericclioptions.ConfigFlags, server string) bool {
	if kubeconfig, err := flags.ToRawKubeConfigLoader().RawConfig(); err == nil {
		for _, cluster := range kubeconfig.Clusters {
			if cluster.Server == server {
				return true
			}
		}
	}
	return *flags.APIServer == server
}

// CheckGateway fails unless the server of a config answers as kubefan does.
func CheckGateway(ctx context.Context, config *rest.Config) error {
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("version").String(), nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	if _ = resp.Body.Close(); resp.Header.Get(status.SourceHeader) == "" && resp.StatusCode != http.StatusUnauthorized {
		return fmt.Errorf("%s is not a kubefan gateway", config.Host)
	}
	return nil
}
