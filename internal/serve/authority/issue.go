package authority

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	certificateLifetime = 365 * 24 * time.Hour
	// clockSkew is how far a client's clock may be behind.
	clockSkew = time.Hour
)

// A keyPair is a key and its certificates in PEM, as a Secret of the type kubernetes.io/tls has them.
type keyPair struct{ certificates, key []byte }

func keyPairIn(secret *corev1.Secret) keyPair {
	return keyPair{secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]}
}

func (p keyPair) data() map[string][]byte {
	return map[string][]byte{corev1.TLSCertKey: p.certificates, corev1.TLSPrivateKeyKey: p.key}
}

func (p keyPair) parse() (*tls.Certificate, error) {
	parsed, err := tls.X509KeyPair(p.certificates, p.key)
	return &parsed, err
}

func newKeyPair(certificate *x509.Certificate, key crypto.Signer) (p keyPair, err error) {
	if p.certificates, err = certutil.EncodeCertificates(certificate); err == nil {
		p.key, err = keyutil.MarshalPrivateKeyToPEM(key)
	}
	return p, err
}

// A signer is a CA with its key. It does no I/O, and never changes.
type signer struct {
	stored keyPair
	chain  []*x509.Certificate // the first is the key's
	key    crypto.Signer
}

// newCA returns a CA that lasts ten years.
func newCA() (keyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return keyPair{}, err
	}
	certificate, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: "kubefan-ca", NotBefore: time.Now().Add(-clockSkew)}, key)
	if err != nil {
		return keyPair{}, err
	}
	return newKeyPair(certificate, key)
}

func newSigner(stored keyPair) (*signer, error) {
	parsed, err := stored.parse()
	if err != nil {
		return nil, err
	}
	if !parsed.Leaf.IsCA {
		return nil, errors.New("its certificate is not that of a CA")
	}
	chain, err := certutil.ParseCertsPEM(stored.certificates)
	return &signer{stored: stored, chain: chain, key: parsed.PrivateKey.(crypto.Signer)}, err
}

// isDue reports whether a certificate is in the last third of its life.
func isDue(c *x509.Certificate) bool {
	return time.Until(c.NotAfter) < c.NotAfter.Sub(c.NotBefore)/3
}

// needsRenewal is false for a CA that another has signed, which only that one can renew.
func (s *signer) needsRenewal() bool {
	return isDue(s.chain[0]) && s.chain[0].CheckSignatureFrom(s.chain[0]) == nil
}

// renewed returns the CA with a later expiry. It keeps its key and name, so a client that has the
// old certificate trusts what the new one signs until the old one expires.
func (s *signer) renewed() (keyPair, error) {
	template := *s.chain[0]
	template.SerialNumber = nil // for a random one
	template.NotBefore, template.NotAfter = time.Now().Add(-clockSkew), time.Now().Add(template.NotAfter.Sub(template.NotBefore))
	certificate, err := s.sign(&template, s.key.Public())
	if err != nil {
		return keyPair{}, err
	}
	certificates, err := certutil.EncodeCertificates(append([]*x509.Certificate{certificate}, s.chain[1:]...)...)
	return keyPair{certificates, s.stored.key}, err
}

// issue returns a new serving certificate for DNS names and IP addresses.
func (s *signer) issue(commonName string, hosts []string) (keyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return keyPair{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: commonName},
		NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().Add(certificateLifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	certificate, err := s.sign(template, key.Public())
	if err != nil {
		return keyPair{}, err
	}
	return newKeyPair(certificate, key)
}

func (s *signer) sign(template *x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, s.chain[0], key, s.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// vouchesFor reports whether a certificate is from this CA, has all the hosts, and is not yet due.
func (s *signer) vouchesFor(c *x509.Certificate, hosts []string) bool {
	lacks := func(host string) bool { return !slices.Contains(c.DNSNames, host) && c.VerifyHostname(host) != nil }
	return c.CheckSignatureFrom(s.chain[0]) == nil && !isDue(c) && !slices.ContainsFunc(hosts, lacks)
}
