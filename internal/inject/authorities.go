package inject

import (
	"crypto/x509"
	"fmt"

	certutil "k8s.io/client-go/util/cert"
)

// authorities are CA certificates. They are parsed rather than copied as text, so that a private
// key in the same file cannot end up in the output.
type authorities []*x509.Certificate

func parseAuthorities(from, pem string) (authorities, error) {
	certificates, err := certutil.ParseCertsPEM([]byte(pem))
	if err != nil {
		return nil, fmt.Errorf("%s holds no valid certificate in PEM", from)
	}
	return certificates, nil
}

// readAuthorities returns nil if no file is named.
func readAuthorities(flag, file string) (authorities, error) {
	if file == "" {
		return nil, nil
	}
	pem, err := readTextFile(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return parseAuthorities(flag+" "+file, pem)
}
