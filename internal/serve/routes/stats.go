package routes

import (
	"errors"
	"net/http"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/meter"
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
}

type counts struct {
	watches                                       atomic.Int64 // on requests and on channels
	mirrored, forwarded, failed, limited, stalled atomic.Int64
	events, bytes                                 atomic.Int64
}

// Stats returns the server's current figures.
func (s *Server) Stats() Stats {
	c := &s.counts
	return Stats{
		Watches:  int(c.watches.Load()),
		Mirrored: c.mirrored.Load(), Forwarded: c.forwarded.Load(),
		Failed: c.failed.Load(), Limited: c.limited.Load(), Stalled: c.stalled.Load(),
		Events: c.events.Load(), Bytes: c.bytes.Load(),
	}
}

// Meter returns the accounts of the server's callers.
func (s *Server) Meter() *meter.Meter { return s.meter }

// unidentified is charged with the requests of those whom the cluster has not named.
const unidentified = "(unidentified)"

// accountName leaves out impersonation, which is decided later, if here at all.
func accountName(caller *access.Caller) string {
	if caller == nil || caller.User == nil {
		return unidentified
	}
	return caller.User.GetName()
}

// count takes note of a request, or of one operation of a bulk request.
func (s *Server) count(r *reads.Request, answer *reads.Answer) {
	r.Account.Charge(meter.Requests, 1)
	if answer.Forwarded {
		s.counts.forwarded.Add(1)
		r.Account.Charge(meter.Forwarded, 1)
	} else {
		s.counts.mirrored.Add(1)
	}
	if answer.Failure != nil {
		s.countFailure(r, answer.Failure)
	}
}

func (s *Server) countFailure(r *reads.Request, err error) {
	var failure apierrors.APIStatus
	switch {
	case r.Context().Err() != nil: // the client has left, which is what failed it
	case apierrors.IsTooManyRequests(err):
		r.Account.Charge(meter.Limited, 1)
	case !errors.As(err, &failure) || failure.Status().Code >= http.StatusInternalServerError:
		s.counts.failed.Add(1)
	}
}

// A tally counts what one request holds and is sent, for the server and for the caller.
type tally struct {
	server *counts
	caller *meter.Account
}

func (s *Server) tally(r *reads.Request) tally { return tally{&s.counts, r.Account} }

func (t tally) addWatches(delta int) {
	t.server.watches.Add(int64(delta))
	t.caller.AddWatches(delta)
}

func (t tally) addBytes(n int) {
	t.server.bytes.Add(int64(n))
	t.caller.Charge(meter.Bytes, n)
}

func (t tally) addEvents(n int) { t.server.events.Add(int64(n)) }

func (t tally) addStall() { t.server.stalled.Add(1) }
