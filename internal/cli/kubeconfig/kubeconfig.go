// Package kubeconfig is kubefan kubeconfig: it points a user's own credentials at a gateway or one of its views.
package kubeconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/kube/viewpath"
)

// checkTimeout bounds the one request that is made, to see whether the result works.
const checkTimeout = 5 * time.Second

// Options configure Run. Most fields are flags, and their help in cmd/kubefan explains them.
type Options struct {
	View, Gateway, GatewayCAFile, AddContext string

	Connection *genericclioptions.ConfigFlags
	Out        io.Writer
	Console    *cli.Console
}

// Run prints the kubeconfig, or adds its context to the user's.
func Run(ctx context.Context, o Options) error {
	if _, err := viewpath.Parse(cmp.Or(o.View, viewpath.Mine)); err != nil {
		return fmt.Errorf("invalid --view: %w", err)
	}
	loader := o.Connection.ToRawKubeConfigLoader()
	own, err := loader.RawConfig()
	if err != nil {
		return fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	name := cmp.Or(o.AddContext, "kubefan")
	made, err := o.configNamed(name, own.DeepCopy())
	if err != nil {
		return err
	}
	// The gateway may be out of reach from here and now, which is no reason to refuse.
	if err := check(ctx, made); err != nil {
		o.Console.Printf("warning: %v", err)
	}

	if o.AddContext == "" {
		text, err := clientcmd.Write(*made)
		if err == nil {
			_, err = o.Out.Write(text)
		}
		return err
	}
	// A context is replaced only if this command could have made it.
	if old := own.Contexts[name]; old != nil && (old.Cluster != name || old.Extensions[madeBy] == nil) || old == nil && own.Clusters[name] != nil {
		return fmt.Errorf("your kubeconfig already has a context or a cluster named %q; give --add-context another name", name)
	}
	own.Clusters[name], own.Contexts[name] = made.Clusters[name], made.Contexts[name]
	if err := clientcmd.ModifyConfig(loader.ConfigAccess(), own, true); err != nil {
		return fmt.Errorf("cannot write the kubeconfig: %w", err)
	}
	o.Console.Printf("added the context %q; give kubectl --context, or run: kubectl config use-context %[1]q", name)
	return nil
}

// madeBy is the extension that marks a context of this command's.
const madeBy = "kubefan.io/kubeconfig"

// configNamed returns a kubeconfig of one context, whose cluster has the same name. It changes own.
func (o Options) configNamed(name string, own *clientcmdapi.Config) (*clientcmdapi.Config, error) {
	if own.CurrentContext = cmp.Or(*o.Connection.Context, own.CurrentContext); own.CurrentContext == "" {
		return nil, errors.New("found no context to take credentials from; set KUBECONFIG, or give --kubeconfig or --context")
	}
	if err := clientcmdapi.MinifyConfig(own); err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	ours := own.Contexts[own.CurrentContext]
	cluster, err := o.clusterFrom(cmp.Or(own.Clusters[ours.Cluster], clientcmdapi.NewCluster()))
	if err != nil {
		return nil, err
	}
	ours.Cluster, ours.LocationOfOrigin, cluster.LocationOfOrigin = name, "", ""
	ours.Extensions = map[string]runtime.Object{madeBy: &runtime.Unknown{Raw: []byte("{}")}}
	own.Clusters, own.Contexts = map[string]*clientcmdapi.Cluster{name: cluster}, map[string]*clientcmdapi.Context{name: ours}
	own.CurrentContext = name
	return own, nil
}

// clusterFrom returns the gateway as a cluster, given that of the user's context.
func (o Options) clusterFrom(cluster *clientcmdapi.Cluster) (*clientcmdapi.Cluster, error) {
	if o.Gateway != "" {
		// What verifies kube-apiserver says nothing of the gateway. The extensions may configure a credential plugin.
		cluster = &clientcmdapi.Cluster{Server: o.Gateway, ProxyURL: cluster.ProxyURL, Extensions: cluster.Extensions}
		if !strings.Contains(o.Gateway, "://") {
			cluster.Server = "https://" + o.Gateway
		}
	}
	if u, err := url.Parse(cluster.Server); err != nil || u.Scheme != "https" || u.Host == "" || u.RawQuery+u.Fragment != "" {
		return nil, fmt.Errorf("%q is not the https URL of a gateway; give one with --gateway", cluster.Server)
	}
	if o.GatewayCAFile != "" {
		certificates, err := certutil.CertsFromFile(o.GatewayCAFile)
		if err == nil {
			cluster.CertificateAuthorityData, err = certutil.EncodeCertificates(certificates...)
		}
		if err != nil {
			return nil, fmt.Errorf("--gateway-ca takes certificates in PEM: %w", err)
		}
		cluster.CertificateAuthority, cluster.InsecureSkipTLSVerify = "", false
	}
	if cluster.Server, _ = viewpath.Split(cluster.Server); o.View != "" {
		cluster.Server = viewpath.URL(cluster.Server, o.View)
	}
	return cluster, nil
}

func check(ctx context.Context, made *clientcmdapi.Config) error {
	config, err := clientcmd.NewDefaultClientConfig(*made, nil).ClientConfig()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	config.Host, _ = viewpath.Split(config.Host)
	if err := cli.CheckGateway(ctx, config); err != nil {
		return fmt.Errorf("%w; see --gateway and --gateway-ca", err)
	}
	return nil
}
