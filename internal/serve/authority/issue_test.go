package authority

import (
	"crypto/x509"
	"testing"
	"testing/synctest"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

const year = 365 * 24 * time.Hour

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func verify(leaf *x509.Certificate, ca *signer, host string) error {
	_, err := leaf.Verify(x509.VerifyOptions{Roots: must(certutil.NewPoolFromBytes(ca.stored.certificates)), DNSName: host})
	return err
}

func TestACertificateIsIssuedAgainWellBeforeItFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, hosts := must(newSigner(must(newCA()))), []string{"kubefan.kubefan.svc", "*.example.test", "10.96.0.7", "fd00::7"}
		leaf := must(must(ca.issue("gateway", hosts)).parse()).Leaf
		if err := verify(leaf, ca, "fd00::7"); err != nil || !ca.vouchesFor(leaf, hosts) {
			t.Errorf("a new certificate is not good enough: %v", err)
		}
		if ca.vouchesFor(leaf, []string{"10.96.0.8"}) || must(newSigner(must(newCA()))).vouchesFor(leaf, hosts) {
			t.Error("it is kept for another address, or under another CA")
		}
		time.Sleep(year * 3 / 4)
		if err := verify(leaf, ca, hosts[0]); err != nil || ca.vouchesFor(leaf, hosts) {
			t.Errorf("after nine months it should be valid and due: %v", err)
		}
	})
}

func TestPodsThatTrustACAKeepWorkingWhenItIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := must(newSigner(must(newCA())))
		if time.Sleep(6 * year); old.needsRenewal() {
			t.Error("it is due after six years")
		}
		if time.Sleep(year); !old.needsRenewal() {
			t.Error("it is not due after seven years")
		}
		renewed := must(newSigner(must(old.renewed())))
		issue := func() *x509.Certificate { return must(must(renewed.issue("gateway", []string{"a"})).parse()).Leaf }
		if err := verify(issue(), old, "a"); err != nil || renewed.needsRenewal() {
			t.Errorf("the renewed CA is due again, or not trusted by those who have the old one: %v", err)
		}
		time.Sleep(5 * year)
		if err := verify(issue(), renewed, "a"); err != nil {
			t.Errorf("it did not outlast the old one: %v", err)
		}
	})
}

func TestAServingCertificateIsNotTakenForACA(t *testing.T) {
	if _, err := newSigner(must(must(newSigner(must(newCA()))).issue("gateway", nil))); err == nil {
		t.Error("it was taken")
	}
}
