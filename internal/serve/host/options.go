package host

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/budget"
)

// Options configure a Host. The zero value works, but for Upstream. Each field is a
// flag, which says what it means.
type Options struct {
	// Upstream is the cluster, and the server's own identity in it.
	Upstream *rest.Config

	BindAddress string
	SecurePort  int // 0 takes any free port

	CertDir, TLSCertFile, TLSPrivateKeyFile, ClientCAFile string

	// Certificate is not a flag. If set, it gives the serving certificate for each connection, in place of any files.
	Certificate func() *tls.Certificate

	ReauthorizeAfter, OutageGrace time.Duration
	StallTimeout                  time.Duration
	ShutdownDelay, ShutdownGrace  time.Duration

	MaxWatchesPerCaller, MaxListsPerCaller, MaxLists int

	// Memory is not a flag. It is what requests draw on, by default DefaultMemoryLimit.
	Memory *budget.Budget

	Audit *genericoptions.AuditOptions
}

// The defaults of the options.
const (
	DefaultBindAddress         = "127.0.0.1"
	DefaultReauthorizeAfter    = 5 * time.Minute
	DefaultOutageGrace         = 15 * time.Minute
	DefaultStallTimeout        = 30 * time.Second
	DefaultShutdownGrace       = 20 * time.Second
	DefaultMaxWatchesPerCaller = 25_000
	DefaultMaxListsPerCaller   = 500
	DefaultMaxLists            = 5_000
)

// DefaultMemoryLimit is half of what the cgroup, or else the machine, has. The
// other half is for connections and the garbage collector.
func DefaultMemoryLimit() int64 {
	total, err := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)()
	if err != nil {
		return 4 << 30
	}
	return int64(total / 2)
}

// complete validates the options and fills in their defaults.
func (o *Options) complete() error {
	o.BindAddress = cmp.Or(o.BindAddress, DefaultBindAddress)
	switch {
	case o.Upstream == nil:
		return errors.New("no upstream is configured")
	case net.ParseIP(o.BindAddress) == nil:
		return fmt.Errorf("--bind-address must be an IP address, such as 0.0.0.0, not %q", o.BindAddress)
	case o.SecurePort < 0 || o.SecurePort > 65535:
		return fmt.Errorf("--secure-port must be between 0 and 65535, not %d", o.SecurePort)
	case (o.TLSCertFile == "") != (o.TLSPrivateKeyFile == ""):
		return errors.New("--tls-cert-file and --tls-private-key-file must be given together")
	}
	if o.ClientCAFile != "" {
		if _, err := certutil.NewPool(o.ClientCAFile); err != nil {
			return fmt.Errorf("--client-ca-file: %w", err)
		}
	}
	if o.TLSCertFile == "" && o.CertDir == "" && o.Certificate == nil {
		dir, err := os.UserConfigDir()
		if err != nil {
			return fmt.Errorf("there is nowhere to keep a certificate, so give --cert-dir or --tls-cert-file: %w", err)
		}
		o.CertDir = filepath.Join(dir, "kubefan")
	}
	if o.Memory == nil {
		o.Memory = budget.New(DefaultMemoryLimit(), "half of its container's memory limit")
	}

	return cmp.Or(
		OrDefault("--reauthorize-after", &o.ReauthorizeAfter, DefaultReauthorizeAfter),
		OrDefault("--outage-grace", &o.OutageGrace, DefaultOutageGrace),
		OrDefault("--stall-timeout", &o.StallTimeout, DefaultStallTimeout),
		OrDefault("--shutdown-delay", &o.ShutdownDelay, 0),
		OrDefault("--shutdown-grace", &o.ShutdownGrace, DefaultShutdownGrace),
		OrDefault("--max-watches-per-caller", &o.MaxWatchesPerCaller, DefaultMaxWatchesPerCaller),
		OrDefault("--max-lists-per-caller", &o.MaxListsPerCaller, DefaultMaxListsPerCaller),
		OrDefault("--max-lists", &o.MaxLists, DefaultMaxLists),
	)
}

// OrDefault replaces a flag's zero value, and refuses a negative one.
func OrDefault[T ~int | ~int64](flag string, value *T, fallback T) error {
	if *value < 0 {
		return fmt.Errorf("%s must not be negative", flag)
	}
	*value = cmp.Or(*value, fallback)
	return nil
}

// AccessOptions returns how callers are to be checked.
func (h *Host) AccessOptions() access.Options {
	return access.Options{
		ReauthorizeAfter: h.options.ReauthorizeAfter,
		OutageGrace:      h.options.OutageGrace,
		ClientCAFile:     h.options.ClientCAFile,
	}
}
