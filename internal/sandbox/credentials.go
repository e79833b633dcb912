package sandbox

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const (
	adminUser      = "admin"
	frontProxyUser = "front-proxy-client"

	// KubeconfigName is the name of the cluster, user and context that WriteKubeconfig writes.
	KubeconfigName = "kubefan-sandbox"
)

// Anonymous returns a config with no credential. Like every config from a Sandbox, it is a fresh
// copy and has no client-side rate limit.
func (s *Sandbox) Anonymous() *rest.Config {
	return &rest.Config{
		Host:            s.apiServerPort.url("https"),
		TLSClientConfig: rest.TLSClientConfig{CAData: s.clusterCA.certPEM()},
		QPS:             -1,
	}
}

// Admin returns a config with the bearer token of the user "admin", who is in system:masters.
func (s *Sandbox) Admin() *rest.Config {
	config := s.Anonymous()
	config.BearerToken = s.adminToken
	return config
}

// CertificateUser returns a config with a new client certificate for that user and those groups.
func (s *Sandbox) CertificateUser(name string, groups ...string) (*rest.Config, error) {
	return s.certificateConfig(s.clusterCA, name, groups...)
}

// FrontProxy returns a config whose client certificate the cluster trusts to name the caller in
// the X-Remote-User, X-Remote-Uid, X-Remote-Group and X-Remote-Extra-* headers.
func (s *Sandbox) FrontProxy() (*rest.Config, error) {
	return s.certificateConfig(s.frontProxyCA, frontProxyUser)
}

func (s *Sandbox) certificateConfig(issuer *authority, name string, groups ...string) (*rest.Config, error) {
	pair, err := issuer.issueClient(name, groups...)
	if err != nil {
		return nil, fmt.Errorf("issuing a certificate for %q: %w", name, err)
	}
	config := s.Anonymous()
	config.CertData, config.KeyData = pair.cert, pair.key
	return config, nil
}

// ServiceAccount returns a config with a new token, good for a day, for that service account.
// It creates the account if need be, but not the namespace.
func (s *Sandbox) ServiceAccount(ctx context.Context, namespace, name string) (*rest.Config, error) {
	client, err := corev1client.NewForConfig(s.Admin())
	if err != nil {
		return nil, err
	}
	accounts := client.ServiceAccounts(namespace)
	_, err = accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("creating service account %s/%s: %w", namespace, name, err)
	}
	token, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 60 * 60))},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("requesting a token for %s/%s: %w", namespace, name, err)
	}
	config := s.Anonymous()
	config.BearerToken = token.Status.Token
	return config, nil
}

// WriteKubeconfig writes config's server, TLS settings, token and impersonation to a file that
// only its owner can read.
func WriteKubeconfig(path string, config *rest.Config) error {
	kubeconfig := clientcmdapi.NewConfig()
	kubeconfig.Clusters[KubeconfigName] = &clientcmdapi.Cluster{
		Server:                   config.Host,
		TLSServerName:            config.ServerName,
		InsecureSkipTLSVerify:    config.Insecure,
		CertificateAuthority:     config.CAFile,
		CertificateAuthorityData: config.CAData,
	}
	kubeconfig.AuthInfos[KubeconfigName] = &clientcmdapi.AuthInfo{
		Token:                 config.BearerToken,
		TokenFile:             config.BearerTokenFile,
		ClientCertificate:     config.CertFile,
		ClientCertificateData: config.CertData,
		ClientKey:             config.KeyFile,
		ClientKeyData:         config.KeyData,
		Impersonate:           config.Impersonate.UserName,
		ImpersonateUID:        config.Impersonate.UID,
		ImpersonateGroups:     config.Impersonate.Groups,
		ImpersonateUserExtra:  config.Impersonate.Extra,
	}
	kubeconfig.Contexts[KubeconfigName] = &clientcmdapi.Context{Cluster: KubeconfigName, AuthInfo: KubeconfigName}
	kubeconfig.CurrentContext = KubeconfigName
	return clientcmd.WriteToFile(*kubeconfig, path)
}
