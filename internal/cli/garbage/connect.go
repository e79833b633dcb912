package garbage

import (
	"context"
	"fmt"
	"time"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/cli"
)

// connectTimeout bounds the first request to a cluster.
const connectTimeout = 30 * time.Second

// Connect loads the config and checks that the cluster answers. The collector retries for ever,
// so without this check a wrong address would give no error.
func Connect(ctx context.Context, flags *genericclioptions.ConfigFlags) (*rest.Config, error) {
	config, err := cli.LoadConfig(flags)
	if err != nil {
		return nil, err
	}
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := client.RESTClient().Get().AbsPath("/api").Do(ctx).Error(); err != nil {
		return nil, fmt.Errorf("cannot read the API of %s: %w", config.Host, err)
	}
	return config, nil
}
