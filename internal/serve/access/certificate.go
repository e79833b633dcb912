package access

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	"k8s.io/apiserver/pkg/authentication/request/union"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/follow"
)

// AuthoritiesConfigMap is where in kube-system kube-apiserver publishes whose
// certificates it trusts.
const AuthoritiesConfigMap = "extension-apiserver-authentication"

// A certificateTrust authenticates client certificates and front proxies.
type certificateTrust struct {
	authenticator authenticator.Request
	authorities   []x509request.VerifyOptionFunc // those of the authenticator
	// The headers in which a front proxy names its caller.
	names, uids, groups, extraPrefixes headerrequest.StaticStringSlice
}

func (c *Controller) followAuthorities(ctx context.Context, started func()) {
	follow.Run(ctx, c.cluster.CoreV1().ConfigMaps(metav1.NamespaceSystem), "metadata.name="+AuthoritiesConfigMap,
		follow.Handler[*corev1.ConfigMap]{
			Set:     func(published *corev1.ConfigMap) { c.trustCertificates(ctx, published.Data) },
			Delete:  func(cache.ObjectName) {}, // kube-apiserver puts it back
			Started: started,
		})
}

func (c *Controller) trustCertificates(ctx context.Context, published map[string]string) {
	usable := true
	list := func(key string) (values headerrequest.StaticStringSlice) {
		if encoded := published["requestheader-"+key]; encoded != "" {
			if err := json.Unmarshal([]byte(encoded), &values); err != nil {
				klog.FromContext(ctx).Error(err, "Not trusting front proxies", "configMap", AuthoritiesConfigMap, "key", key)
				usable = false
			}
		}
		return values
	}
	t := &certificateTrust{
		names:         list("username-headers"),
		uids:          list("uid-headers"),
		groups:        list("group-headers"),
		extraPrefixes: list("extra-headers-prefix"),
	}

	var authenticators []authenticator.Request
	if allowed, ca := list("allowed-names"), published["requestheader-client-ca-file"]; usable && ca != "" {
		proxies := signedBy(ca)
		t.authorities = append(t.authorities, proxies)
		authenticators = append(authenticators,
			headerrequest.NewDynamicVerifyOptionsSecure(proxies, allowed, t.names, t.uids, t.groups, t.extraPrefixes))
	}
	clients := signedBy(published["client-ca-file"])
	if c.clientCA != nil {
		clients = c.clientCA.VerifyOptions
	}
	t.authorities = append(t.authorities, clients)
	authenticators = append(authenticators, x509request.NewDynamic(clients, x509request.CommonNameUserConversion))
	t.authenticator = group.NewAuthenticatedGroupAdder(union.New(authenticators...))
	c.certificates.Store(t)
}

// signedBy trusts the authorities in a PEM bundle. An empty one trusts nobody.
func signedBy(bundle string) x509request.VerifyOptionFunc {
	options := x509request.DefaultVerifyOptions()
	options.Roots = x509.NewCertPool()
	options.Roots.AppendCertsFromPEM([]byte(bundle))
	return x509request.StaticVerifierFn(options)
}

// authenticate returns whom the certificate of r vouches for, or nil. Either way
// it removes the front-proxy headers.
func (t *certificateTrust) authenticate(r *http.Request) (user.Info, error) {
	defer headerrequest.ClearAuthenticationHeaders(r.Header, t.names, t.uids, t.groups, t.extraPrefixes)
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return nil, nil
	}
	response, ok, err := t.authenticator.AuthenticateRequest(r)
	if !ok {
		return nil, err
	}
	return response.User, nil
}

// stillTrusts reports whether the authority that signed a caller's certificate is still
// trusted. Expiry is left to Caller.Expires, at which a watch ends cleanly.
func (t *certificateTrust) stillTrusts(caller *Caller) bool {
	intermediates := x509.NewCertPool()
	for _, certificate := range caller.certificates[1:] {
		intermediates.AddCert(certificate)
	}
	return slices.ContainsFunc(t.authorities, func(authority x509request.VerifyOptionFunc) bool {
		options, ok := authority()
		if !ok {
			return false
		}
		options.Intermediates, options.CurrentTime = intermediates, caller.authenticated
		_, err := caller.certificates[0].Verify(options)
		return err == nil
	})
}
