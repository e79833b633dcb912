package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"
)

// The files in the sandbox's folder that kube-apiserver reads.
const (
	clusterCAFile         = "ca.crt"
	frontProxyCAFile      = "front-proxy-ca.crt"
	servingCertFile       = "apiserver.crt"
	servingKeyFile        = "apiserver.key"
	proxyCertFile         = "front-proxy-client.crt"
	proxyKeyFile          = "front-proxy-client.key"
	kubeletClientCertFile = "kubelet-client.crt"
	kubeletClientKeyFile  = "kubelet-client.key"
	serviceAccountKeyFile = "service-account.key"
	tokenFile             = "tokens.csv"
)

// readyPaths all answer 200 once kube-apiserver is of use. It makes these objects in the
// background, and /readyz does not wait for them.
var readyPaths = []string{
	"/readyz",
	"/api/v1/namespaces/default/services/kubernetes",
	"/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
}

// APIServerPID returns the process id of the latest kube-apiserver.
func (s *Sandbox) APIServerPID() int { return s.apiServer.Load().pid() }

// KillAPIServer ends kube-apiserver as a crash would, and waits until it is gone.
func (s *Sandbox) KillAPIServer() error { return s.apiServer.Load().kill() }

// StartAPIServer starts kube-apiserver after KillAPIServer, on the same port and with the same
// keys, and waits until it is ready.
func (s *Sandbox) StartAPIServer(ctx context.Context) error {
	if s.apiServer.Load().running() {
		return errors.New("kube-apiserver is already running")
	}
	return s.startAPIServer(ctx, &s.apiServer, s.apiServerPort, "kube-apiserver.log", s.apiServerArgs)
}

// startAPIServer stores the process before it waits for it to be ready.
func (s *Sandbox) startAPIServer(ctx context.Context, into *atomic.Pointer[process], port reservedPort, log string, args []string) error {
	admin := s.Admin()
	admin.Host = port.url("https")
	admin.NextProtos = []string{"http/1.1"} // a transport of our own, whose connections we may close
	client, err := rest.HTTPClientFor(admin)
	if err != nil {
		return err
	}
	defer utilnet.CloseIdleConnectionsFor(client.Transport)

	apiServer, err := startProcess(exec.Command(s.binaries.APIServer, s.apiServerFlags(port, args)...), s.path(log))
	if err != nil {
		return err
	}
	into.Store(apiServer)
	return apiServer.awaitReady(ctx, func(ctx context.Context) error {
		for _, path := range readyPaths {
			if err := checkOK(ctx, client, admin.Host+path); err != nil {
				return err
			}
		}
		return nil
	})
}

func checkOK(ctx context.Context, client *http.Client, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", request.URL.Path, response.Status)
	}
	return nil
}

// apiServerFlags returns the sandbox's own flags and args, which replace those of the same name.
func (s *Sandbox) apiServerFlags(port reservedPort, args []string) []string {
	own := []string{
		"--etcd-servers=" + s.EtcdURL(),
		"--bind-address=" + loopback,
		"--secure-port=" + strconv.Itoa(port.number),
		"--tls-cert-file=" + s.path(servingCertFile),
		"--tls-private-key-file=" + s.path(servingKeyFile),

		// With cluster IPs on loopback, an APIService or a webhook cannot lead off this machine.
		// Endpoints may not hold a loopback address, so the kubernetes Service has none.
		"--advertise-address=" + loopback,
		"--service-cluster-ip-range=127.0.0.0/16",
		"--endpoint-reconciler-type=none",

		"--authorization-mode=Node,RBAC",
		"--anonymous-auth=true",
		"--token-auth-file=" + s.path(tokenFile),
		"--client-ca-file=" + s.path(clusterCAFile),

		"--requestheader-client-ca-file=" + s.path(frontProxyCAFile),
		"--requestheader-allowed-names=" + frontProxyUser,
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-uid-headers=X-Remote-Uid",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + s.path(proxyCertFile),
		"--proxy-client-key-file=" + s.path(proxyKeyFile),

		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file=" + s.path(serviceAccountKeyFile),
		"--service-account-signing-key-file=" + s.path(serviceAccountKeyFile),

		// No controller makes the default service account, without which pods are refused.
		"--disable-admission-plugins=ServiceAccount",
		"--allow-privileged=true",
		// A test can stand in for a kubelet by giving its Node a loopback address.
		"--kubelet-preferred-address-types=InternalIP",
		"--kubelet-client-certificate=" + s.path(kubeletClientCertFile),
		"--kubelet-client-key=" + s.path(kubeletClientKeyFile),
	}
	replaced := func(flag string) bool {
		name, _, _ := strings.Cut(flag, "=")
		return slices.ContainsFunc(args, func(arg string) bool {
			return strings.HasPrefix(arg, name+"=") || name == "--authorization-mode" && strings.HasPrefix(arg, "--authorization-config=")
		})
	}
	return append(slices.DeleteFunc(own, replaced), args...)
}

// writeAPIServerKeys makes the two authorities and every file that apiServerFlags names.
func (s *Sandbox) writeAPIServerKeys() (err error) {
	if s.clusterCA, err = newAuthority("kubefan-sandbox-ca"); err != nil {
		return err
	}
	if s.frontProxyCA, err = newAuthority("kubefan-sandbox-front-proxy-ca"); err != nil {
		return err
	}
	serving, err := s.clusterCA.issueLoopbackServer("kube-apiserver")
	if err != nil {
		return err
	}
	proxy, err := s.frontProxyCA.issueClient(frontProxyUser)
	if err != nil {
		return err
	}
	kubeletClient, err := s.clusterCA.issueClient("kube-apiserver-kubelet-client", "system:masters")
	if err != nil {
		return err
	}
	serviceAccountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	return writeFiles(s.dir, map[string][]byte{
		clusterCAFile:         s.clusterCA.certPEM(),
		frontProxyCAFile:      s.frontProxyCA.certPEM(),
		servingCertFile:       serving.cert,
		servingKeyFile:        serving.key,
		proxyCertFile:         proxy.cert,
		proxyKeyFile:          proxy.key,
		kubeletClientCertFile: kubeletClient.cert,
		kubeletClientKeyFile:  kubeletClient.key,
		serviceAccountKeyFile: serviceAccountKey,
		tokenFile:             fmt.Appendf(nil, "%s,%s,%[2]s-uid,system:masters\n", s.adminToken, adminUser),
	})
}

func writeFiles(dir string, files map[string][]byte) error {
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}
