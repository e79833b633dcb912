package gateway

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/host"
)

// Options configure a Gateway. The zero value works, but for Upstream. Each field
// is a flag of kubefan serve, which says what it means.
type Options struct {
	host.Options

	NodeViewPort *int // 0 takes any free port, and nil is for none

	Install InstallOptions

	Warm, CachedGets []string

	CORSAllowedOrigins []string

	ForwardAfter, IdleTimeout, SelfCheckInterval time.Duration

	ComparisonBudget int
	MemoryLimit      int64
	Profiling        bool
}

// The defaults of the options that only a gateway has.
const (
	DefaultForwardAfter      = time.Second
	DefaultIdleTimeout       = 10 * time.Minute
	DefaultSelfCheckInterval = 30 * time.Minute
	DefaultComparisonBudget  = feed.DefaultComparisonBudget
)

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
		host.OrDefault("--forward-after", &o.ForwardAfter, DefaultForwardAfter),
		host.OrDefault("--idle-timeout", &o.IdleTimeout, DefaultIdleTimeout),
		host.OrDefault("--self-check-interval", &o.SelfCheckInterval, DefaultSelfCheckInterval),
		host.OrDefault("--comparison-budget", &o.ComparisonBudget, DefaultComparisonBudget),
		host.OrDefault("--memory-limit", &o.MemoryLimit, host.DefaultMemoryLimit()),
	)
}
