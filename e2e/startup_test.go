package e2e

import (
	"context"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

func TestBadSetupIsNamedInOneLine(t *testing.T) {
	t.Parallel()
	garbage, missing := filepath.Join(t.TempDir(), "garbage.pem"), filepath.Join(t.TempDir(), "missing.pem")
	must(t, os.WriteFile(garbage, []byte("not PEM"), 0o600))
	hangsUp := startTLSServer(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	taken, err := netip.ParseAddrPort(hangsUp.Listener.Addr().String())
	must(t, err)

	for name, tc := range map[string]struct {
		spoil func(*gateway.Options)
		cause string
	}{
		"an unreachable cluster":      {func(o *gateway.Options) { o.Upstream = adminOf(hangsUp) }, taken.String()},
		"an untrusted cluster":        {func(o *gateway.Options) { o.Upstream.TLSClientConfig = adminOf(hangsUp).TLSClientConfig }, "certificate"},
		"a refused token":             {func(o *gateway.Options) { o.Upstream.BearerToken = "wrong" }, "credential"},
		"a missing certificate":       {func(o *gateway.Options) { o.TLSCertFile, o.TLSPrivateKeyFile = missing, garbage }, missing},
		"a malformed certificate":     {func(o *gateway.Options) { o.TLSCertFile, o.TLSPrivateKeyFile = garbage, garbage }, garbage},
		"a certificate without a key": {func(o *gateway.Options) { o.TLSCertFile = shared.CAFile() }, "key"},
		"a malformed client CA":       {func(o *gateway.Options) { o.ClientCAFile = garbage }, garbage},
		"a port in use":               {func(o *gateway.Options) { o.SecurePort = int(taken.Port()) }, taken.String()},
		"an unknown resource to warm": {func(o *gateway.Options) { o.Warm = []string{"podz"} }, "podz"},
		"an unknown encoding to warm": {func(o *gateway.Options) { o.Warm = []string{"pods/xml"} }, "xml"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := gateway.Options{Options: host.Options{Upstream: cluster.Admin(), CertDir: t.TempDir()}}
			tc.spoil(&options)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()

			_, err := gateway.New(ctx, options)

			if err == nil || !strings.Contains(err.Error(), tc.cause) || strings.Contains(err.Error(), "\n") {
				t.Errorf("got the error %q, want one line with %q", err, tc.cause)
			}
		})
	}
}
