package host

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/routes"
)

const (
	// memoryPerConnection is what a connection takes with its share of the collector's needs, in bytes.
	memoryPerConnection = 96 << 10
	// minConnections keeps a server with a tiny memory limit of some use.
	minConnections = 500

	// So many connections past the limit are kept at once, each for so long, to tell their clients why.
	// The oldest makes room for a new one, which may be the kubelet's probe.
	maxExcess, excessLifetime = 100, 5 * time.Second
)

// A connectionLimit keeps callers' connections within as much memory again as the budget has.
// They are not counted in that, so that idle connections cannot get requests refused.
type connectionLimit struct {
	limit   int64
	refusal error
	open    atomic.Int64

	mu     sync.Mutex    // guards excess
	excess []*time.Timer // that close the latest connections past the limit, oldest first
}

func newConnectionLimit(memory *budget.Budget) *connectionLimit {
	size, name := memory.Limit()
	limit := max(size/memoryPerConnection, minConnections)
	return &connectionLimit{limit: limit, refusal: apierrors.NewTooManyRequests(
		fmt.Sprintf("kubefan is at its limit of %d connections, which is one for each %d KiB of memory (%s)", limit, memoryPerConnection>>10, name), 1)}
}

type excessKey struct{}

// admit is the ConnContext of a server.
func (l *connectionLimit) admit(ctx context.Context, conn net.Conn) context.Context {
	if l.open.Add(1) <= l.limit {
		return ctx
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.excess) == maxExcess {
		l.excess[0].Reset(0)
		l.excess = slices.Delete(l.excess, 0, 1)
	}
	l.excess = append(l.excess, time.AfterFunc(excessLifetime, func() { _ = conn.Close() }))
	return context.WithValue(ctx, excessKey{}, true)
}

// track is the ConnState of a server. A connection that has been taken over counts as a request.
func (l *connectionLimit) track(_ net.Conn, state http.ConnState) {
	if state == http.StateClosed || state == http.StateHijacked {
		l.open.Add(-1)
	}
}

// refuseExcess answers 429 on a connection that is past the limit, to all but the probes and the
// routes that show why.
func (l *connectionLimit) refuseExcess(server *routes.Server, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(excessKey{}) == nil {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Connection", "close")
		switch r.URL.Path {
		case "/livez", "/readyz", status.MetricsPath, status.Path:
			next.ServeHTTP(w, r)
		default:
			server.CountOverLimit()
			routes.WriteError(w, r, l.refusal)
		}
	})
}
