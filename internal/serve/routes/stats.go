package routes

import (
	"errors"
	"net/http"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/reads"
)

// Stats describe a server. The counts run from its start.
type Stats struct {
	Watches int
	// Mirrored and Forwarded count requests by the source of their answer.
	Mirrored, Forwarded int64
	// Failed counts the requests to which the server itself answered 5xx.
	Failed int64
	// Limited counts requests that were over a limit, and Stalled the clients that
	// were dropped for not reading.
	Limited, Stalled int64
	// Events and Bytes count what has been sent.
	Events, Bytes int64
	Memory        budget.Stats
	// Compressed is the part of Memory.Taken that is runs of objects, and not requests.
	Compressed int64
}

type counts struct {
	watches                                       atomic.Int64 // on requests and on channels
	mirrored, forwarded, failed, limited, stalled atomic.Int64
	events, bytes                                 atomic.Int64
}

// Stats returns the server's current figures.
func (s *Server) Stats() Stats {
	c, memory := &s.counts, s.options.Memory.Stats()
	return Stats{
		Watches:  int(c.watches.Load()),
		Mirrored: c.mirrored.Load(), Forwarded: c.forwarded.Load(),
		Failed: c.failed.Load(), Limited: c.limited.Load() + memory.Refused, Stalled: c.stalled.Load(),
		Events: c.events.Load(), Bytes: c.bytes.Load(),
		Memory: memory, Compressed: s.states.size() + s.changes.size(),
	}
}

// Meter returns the accounts of the server's callers.
func (s *Server) Meter() *Meter { return s.meter }

// unidentified is charged with the requests of those whom the cluster has not named.
const unidentified = "(unidentified)"

// accountName leaves out impersonation, which is decided later, if here at all.
func accountName(caller *access.Caller) string {
	if caller == nil || caller.User == nil {
		return unidentified
	}
	return caller.User.GetName()
}

// CountOverLimit takes note of input that was refused for its size or number.
func (s *Server) CountOverLimit() { s.counts.limited.Add(1) }

// The methods below count for both the server and the caller. They may be called from any goroutine.

// Count takes note of a request, or of one operation of a bulk request.
func (w *Response) Count(r *reads.Request, answer *reads.Answer) {
	w.account.charge(chargeRequests, 1)
	if answer.Forwarded {
		w.server.counts.forwarded.Add(1)
		w.account.charge(chargeForwarded, 1)
	} else {
		w.server.counts.mirrored.Add(1)
	}
	if answer.Failure != nil {
		w.countFailure(r, answer.Failure)
	}
}

// CountRefusal takes note of an operation that was refused before it became a request of its own.
func (w *Response) CountRefusal(r *reads.Request, err error) {
	w.account.charge(chargeRequests, 1)
	w.countFailure(r, err)
}

func (w *Response) countFailure(r *reads.Request, err error) {
	var failure apierrors.APIStatus
	switch {
	case r.Context().Err() != nil: // the client has left, which is what failed it
	case apierrors.IsTooManyRequests(err):
		w.account.charge(chargeLimited, 1)
	case !errors.As(err, &failure) || failure.Status().Code >= http.StatusInternalServerError:
		w.server.counts.failed.Add(1)
	}
}

// CountWatches changes the number of open watches.
func (w *Response) CountWatches(delta int) {
	w.server.counts.watches.Add(int64(delta))
	w.account.addWatches(delta)
}

// CountEvents takes note of watch events that have been sent.
func (w *Response) CountEvents(n int) { w.server.counts.events.Add(int64(n)) }

func (w *Response) countBytes(n int) {
	if w.countsBytes {
		w.server.counts.bytes.Add(int64(n))
		w.account.charge(chargeBytes, n)
	}
}

func (w *Response) countStall() { w.server.counts.stalled.Add(1) }
