package routes

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/serve/reads"
)

// Limits bound what callers can take of a server.
type Limits struct {
	WatchesPerCaller, ListsPerCaller, Lists int
	// StallTimeout is how long a client may leave a write untaken.
	StallTimeout time.Duration
}

// Sizes, in bytes.
const (
	// MaxHeaderSize bounds the request line and headers.
	MaxHeaderSize = 256 << 10
	// maxSelectorSize bounds a label or field selector. It has room for a set of
	// five hundred of the longest values.
	maxSelectorSize = 32 << 10
	// maxBodySize bounds a body. kube-apiserver itself takes 3 MiB.
	maxBodySize = 16 << 20
)

// maxOthersPerCaller bounds requests that are neither lists nor watches, such as followed logs.
const maxOthersPerCaller = 2000

// maxOperationsPerCaller is two bulk gets of the largest size. More would only make each
// slower, and would keep the cores from other callers.
const maxOperationsPerCaller = 20_000

// ErrBodyTooLarge is the answer to a request whose body has turned out to be over the limit.
var ErrBodyTooLarge = apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("kubefan's limit on a request body is %d bytes", maxBodySize))

// CheckSize refuses a selector that is over the limit before anything parses it.
func CheckSize(r *http.Request) error {
	if len(r.URL.RawQuery) <= maxSelectorSize {
		return nil
	}
	query := r.URL.Query()
	for _, name := range []string{"labelSelector", "fieldSelector"} {
		if size := len(query.Get(name)); size > maxSelectorSize {
			return apierrors.NewBadRequest(fmt.Sprintf("%s has %d bytes, and kubefan's limit on a selector is %d", name, size, maxSelectorSize))
		}
	}
	return nil
}

// LimitBody bounds a body in size and time, unless it only passes through to a pod, service or node.
func (w *Response) LimitBody(r *reads.Request) error {
	switch {
	case r.Info.Subresource == "proxy" || r.ContentLength == 0:
	case r.ContentLength > maxBodySize:
		return ErrBodyTooLarge
	default:
		r.Body = http.MaxBytesReader(w, r.Body, maxBodySize)
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(w.stallTimeout()))
	}
	return nil
}

// ReadBody returns the whole of a body, within the limits. It fails with a status.
func (w *Response) ReadBody(r *reads.Request) ([]byte, error) {
	if err := w.LimitBody(r); err != nil {
		return nil, err
	}
	body, _, err := r.Memory.ReadAll(r.Body)
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		return nil, ErrBodyTooLarge
	case err == nil || apierrors.IsTooManyRequests(err):
		return body, err
	default:
		return nil, apierrors.NewBadRequest("cannot read the body: " + err.Error())
	}
}

// A Quota counts requests of one kind that are under way, by flow and in all. A flow is one
// caller, as in access.Caller.Flow.
type Quota struct {
	what             string
	refusals         *atomic.Int64
	perFlow, overall bound

	mu    sync.Mutex // guards the fields below
	flows map[string]int
	total int
}

// A bound is a limit and the flag that sets it. The zero value is no limit.
type bound struct {
	limit int
	flag  string
}

// Take counts a request, or fails with a 429 that names the limit.
func (q *Quota) Take(flow string) error { return q.TakeMany(flow, 1) }

// TakeMany is Take for n at once. A negative n corrects an earlier call.
func (q *Quota) TakeMany(flow string, n int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.flows[flow]+n > q.perFlow.limit:
		return q.exceeded(flow, q.perFlow)
	case q.overall.limit > 0 && q.total+n > q.overall.limit:
		return q.exceeded("kubefan", q.overall)
	case q.overall.limit > 0 && q.total >= q.overall.limit/2 && q.flows[flow]+n > q.crowded().limit:
		return q.exceeded(flow, q.crowded())
	}
	q.flows[flow] += n
	q.total += n
	return nil
}

// crowded is the bound on a flow once half of the overall limit is taken, so that a
// few callers cannot take the rest.
func (q *Quota) crowded() bound {
	return bound{max(q.perFlow.limit/50, 1), "a fiftieth of " + q.perFlow.flag + " while half of " + q.overall.flag + " is taken"}
}

func (q *Quota) exceeded(who string, b bound) error {
	q.refusals.Add(1)
	return apierrors.NewTooManyRequests(fmt.Sprintf("%s is at the limit of %d %s (%s)", who, b.limit, q.what, b.flag), 1)
}

// Give ends a request that Take has counted.
func (q *Quota) Give(flow string) { q.GiveMany(flow, 1) }

// GiveMany is Give for n at once.
func (q *Quota) GiveMany(flow string, n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.total -= n
	if q.flows[flow] -= n; q.flows[flow] == 0 {
		delete(q.flows, flow)
	}
}
