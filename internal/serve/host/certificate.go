package host

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const ownCertificateLifetime = 10 * 365 * 24 * time.Hour

// A servingCertificate follows a pair of files, so that it rotates without a restart, or else
// comes from Options.Certificate.
type servingCertificate struct {
	load    func() *tls.Certificate
	files   *dynamiccertificates.DynamicCertKeyPairContent
	current atomic.Pointer[tls.Certificate]
	caFile  string
}

func newServingCertificate(options *Options) (*servingCertificate, error) {
	if options.Certificate != nil {
		return &servingCertificate{load: options.Certificate}, nil
	}
	s := &servingCertificate{}
	s.load = s.current.Load
	certFile, keyFile := options.TLSCertFile, options.TLSPrivateKeyFile
	if certFile == "" {
		certFile, keyFile = filepath.Join(options.CertDir, "kubefan.crt"), filepath.Join(options.CertDir, "kubefan.key")
		if err := ensureOwnCertificate(certFile, keyFile, net.ParseIP(options.BindAddress)); err != nil {
			return nil, fmt.Errorf("cannot keep a certificate in --cert-dir: %w", err)
		}
		s.caFile = certFile // which holds its authority too
	}

	var err error
	if s.files, err = dynamiccertificates.NewDynamicServingContentFromFiles("serving-cert", certFile, keyFile); err != nil {
		return nil, fmt.Errorf("cannot use the certificate %s with the key %s: %w", certFile, keyFile, err)
	}
	s.files.AddListener(s)
	s.Enqueue()
	if expiry := s.current.Load().Leaf.NotAfter; time.Now().After(expiry) {
		return nil, fmt.Errorf("the certificate %s expired on %s", certFile, expiry.Format(time.DateOnly))
	}
	return s, nil
}

// Enqueue takes up the content of the files, which their watcher has verified.
func (s *servingCertificate) Enqueue() {
	if pair, err := tls.X509KeyPair(s.files.CurrentCertKeyContent()); err == nil {
		s.current.Store(&pair)
	}
}

func (s *servingCertificate) run(ctx context.Context) {
	if s.files != nil {
		s.files.Run(ctx, 1)
	}
}

func (s *servingCertificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return s.load(), nil
}

// ensureOwnCertificate makes a self-signed certificate, unless the files hold one
// that is valid for the address.
func ensureOwnCertificate(certFile, keyFile string, address net.IP) error {
	addresses := []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	if address.IsUnspecified() {
		address = addresses[0]
	}
	kept, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err == nil && time.Now().Before(kept.Leaf.NotAfter) && kept.Leaf.VerifyHostname(address.String()) == nil {
		return nil
	}

	var names []string
	if hostname, err := os.Hostname(); err == nil {
		names = append(names, hostname)
	}
	cert, key, err := certutil.GenerateSelfSignedCertKeyWithOptions(certutil.SelfSignedCertKeyOptions{
		Host: "localhost", AlternateIPs: append(addresses, address), AlternateDNS: names, MaxAge: ownCertificateLifetime,
	})
	if err != nil {
		return err
	}
	if err := keyutil.WriteKey(keyFile, key); err != nil {
		return err
	}
	return certutil.WriteCert(certFile, cert)
}
