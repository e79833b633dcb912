package gateway

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/serving"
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

// The defaults of the options that only a gateway has.
const (
	DefaultIdleTimeout       = 10 * time.Minute
	DefaultSelfCheckInterval = 30 * time.Minute
)

// Serving returns the options that a gateway has in common with a node API.
func (o *Options) Serving() serving.Options {
	return serving.Options{
		Upstream: o.Upstream, BindAddress: o.BindAddress, SecurePort: o.SecurePort,
		CertDir: o.CertDir, TLSCertFile: o.TLSCertFile, TLSPrivateKeyFile: o.TLSPrivateKeyFile, ClientCAFile: o.ClientCAFile,
		ReauthorizeAfter: o.ReauthorizeAfter, OutageGrace: o.OutageGrace, StallTimeout: o.StallTimeout,
		ShutdownDelay: o.ShutdownDelay, ShutdownGrace: o.ShutdownGrace,
		MaxWatchesPerCaller: o.MaxWatchesPerCaller, MaxListsPerCaller: o.MaxListsPerCaller, MaxLists: o.MaxLists,
		Audit: o.Audit,
	}
}

// complete validates the other options and fills in their defaults.
func (o *Options) complete() error {
	if o.NodeViewPort != nil && (*o.NodeViewPort < 0 || *o.NodeViewPort > 65535) {
		return fmt.Errorf("--node-view-port must be between 0 and 65535, not %d", *o.NodeViewPort)
	}
	for _, origin := range o.CORSAllowedOrigins {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host || strings.Contains(origin, "*") {
			return fmt.Errorf("--cors-allowed-origins takes whole origins with no path or pattern, such as https://dashboard.example.com, not %q", origin)
		}
	}
	return cmp.Or(
		serving.OrDefault("--idle-timeout", &o.IdleTimeout, DefaultIdleTimeout),
		serving.OrDefault("--self-check-interval", &o.SelfCheckInterval, DefaultSelfCheckInterval),
		serving.OrDefault("--memory-limit", &o.MemoryLimit, defaultMemoryLimit()),
	)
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
