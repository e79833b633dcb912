package access

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/testkit/fake"
)

// trustNewAuthority makes the cluster publish only a new CA. It returns a function that makes
// requests with a certificate from that CA, for carol in the group dev.
func (x *fixture) trustNewAuthority() func() *http.Request {
	public, private, err := ed25519.GenerateKey(nil)
	x.must(err)
	issue := func(template, parent *x509.Certificate) *x509.Certificate {
		template.NotAfter = time.Now().Add(time.Hour)
		der, err := x509.CreateCertificate(rand.Reader, template, parent, public, private)
		x.must(err)
		certificate, err := x509.ParseCertificate(der)
		x.must(err)
		return certificate
	}
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, IsCA: true, BasicConstraintsValid: true}
	ca = issue(ca, ca)
	leaf := issue(&x509.Certificate{Subject: pkix.Name{CommonName: "carol", Organization: []string{"dev"}}}, ca)

	x.Put(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: AuthoritiesConfigMap},
		Data:       map[string]string{"client-ca-file": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw}))},
	})
	fake.Pass(0)
	return func() *http.Request {
		r := get("", allSecrets)
		r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{leaf}}
		return r
	}
}

func TestCertificateIsRefusedOnceItsAuthorityIsNoLongerTrusted(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		request := x.trustNewAuthority()
		open := x.hold(request())
		onSocket, err := x.c.Authenticate(request())
		x.must(err)
		fake.Pass(tooOld)
		x.expect(request(), http.StatusOK)
		x.expectReviews(0, 1)

		x.trustNewAuthority()

		x.expect(request(), http.StatusUnauthorized)
		if err := x.c.Check(t.Context(), onSocket, fake.InfoOf(request())); codeOf(err) != http.StatusUnauthorized {
			t.Errorf("a new channel on an old socket got %v, want 401", err)
		}
		fake.Pass(reauthorizeAfter)
		open.Renew()
		fake.Pass(0)
		x.expectHolder(open, "Unauthorized")
	})
}

func TestCertificateIsForwardedAsAnotherUserOnlyIfItMayImpersonate(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		r := x.trustNewAuthority()()
		r.Header.Set("Impersonate-User", "root")
		caller, err := x.c.Authenticate(r)
		x.must(err)

		x.Allow("")
		if id, err := x.c.Identity(t.Context(), caller, fake.InfoOf(r)); err != nil || id.User.GetName() != "root" {
			t.Errorf("with the grant it is forwarded as %+v, %v", id, err)
		}
		x.Deny()
		if id, err := x.c.Identity(t.Context(), caller, fake.InfoOf(r)); codeOf(err) != http.StatusForbidden {
			t.Errorf("without it, as %+v, %v", id, err)
		}
	})
}
