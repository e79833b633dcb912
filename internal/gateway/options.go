package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/rest"
)

// Options configure a Gateway. The zero value works, but for Upstream. Each field
// is a flag of kubefan serve, which says what it means.
type Options struct {
	// Upstream is the cluster, and the gateway's own identity in it.
	Upstream *rest.Config

	BindAddress  string
	SecurePort   int  // 0 takes any free port
	NodeViewPort *int // the same; nil for none

	CertDir, TLSCertFile, TLSPrivateKeyFile, ClientCAFile string

	Warm, CachedGets []string

	CORSAllowedOrigins []string

	IdleTimeout, SelfCheckInterval time.Duration
	ReauthorizeAfter, OutageGrace  time.Duration
	StallTimeout                   time.Duration
	ShutdownDelay, ShutdownGrace   time.Duration

	MemoryLimit                                      int64
	MaxWatchesPerCaller, MaxListsPerCaller, MaxLists int

	Profiling bool
	Audit     *genericoptions.AuditOptions
}

// The defaults of the options.
const (
	DefaultBindAddress         = "127.0.0.1"
	DefaultIdleTimeout         = 10 * time.Minute
	DefaultSelfCheckInterval   = 30 * time.Minute
	DefaultReauthorizeAfter    = 5 * time.Minute
	DefaultOutageGrace         = 15 * time.Minute
	DefaultStallTimeout        = 30 * time.Second
	DefaultShutdownGrace       = 20 * time.Second
	DefaultMaxWatchesPerCaller = 25_000
	DefaultMaxListsPerCaller   = 500
	DefaultMaxLists            = 5_000
)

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
	case o.NodeViewPort != nil && (*o.NodeViewPort < 0 || *o.NodeViewPort > 65535):
		return fmt.Errorf("--node-view-port must be between 0 and 65535, not %d", *o.NodeViewPort)
	case (o.TLSCertFile == "") != (o.TLSPrivateKeyFile == ""):
		return errors.New("--tls-cert-file and --tls-private-key-file must be given together")
	}
	for _, origin := range o.CORSAllowedOrigins {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host || strings.Contains(origin, "*") {
			return fmt.Errorf("--cors-allowed-origins takes whole origins with no path or pattern, such as https://dashboard.example.com, not %q", origin)
		}
	}
	if o.TLSCertFile == "" && o.CertDir == "" {
		dir, err := os.UserConfigDir()
		if err != nil {
			return fmt.Errorf("there is nowhere to keep a certificate, so give --cert-dir or --tls-cert-file: %w", err)
		}
		o.CertDir = filepath.Join(dir, "kubefan")
	}

	return cmp.Or(
		orDefault("--idle-timeout", &o.IdleTimeout, DefaultIdleTimeout),
		orDefault("--self-check-interval", &o.SelfCheckInterval, DefaultSelfCheckInterval),
		orDefault("--reauthorize-after", &o.ReauthorizeAfter, DefaultReauthorizeAfter),
		orDefault("--outage-grace", &o.OutageGrace, DefaultOutageGrace),
		orDefault("--stall-timeout", &o.StallTimeout, DefaultStallTimeout),
		orDefault("--shutdown-delay", &o.ShutdownDelay, 0),
		orDefault("--shutdown-grace", &o.ShutdownGrace, DefaultShutdownGrace),
		orDefault("--memory-limit", &o.MemoryLimit, defaultMemoryLimit()),
		orDefault("--max-watches-per-caller", &o.MaxWatchesPerCaller, DefaultMaxWatchesPerCaller),
		orDefault("--max-lists-per-caller", &o.MaxListsPerCaller, DefaultMaxListsPerCaller),
		orDefault("--max-lists", &o.MaxLists, DefaultMaxLists),
	)
}

func orDefault[T ~int | ~int64](flag string, value *T, fallback T) error {
	if *value < 0 {
		return fmt.Errorf("%s must not be negative", flag)
	}
	*value = cmp.Or(*value, fallback)
	return nil
}

// defaultMemoryLimit is half of what the cgroup, or else the machine, has. The
// other half is for connections and the garbage collector.
func defaultMemoryLimit() int64 {
	total, err := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)()
	if err != nil {
		return 4 << 30
	}
	return int64(total / 2)
}
