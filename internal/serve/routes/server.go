// Package routes is the HTTP side of the gateway and of kubefan node.
//
// Each of them builds a chain of Filters that ends in a Handler, from the ones here and
// its own. The filters here are thin: they find out who is asking, apply limits, and write
// what package reads answers. What they count and limit is kept in one Server.
package routes

import (
	"math"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/reads"
)

// A Handler answers a request. The request has its Caller and Info from the filter Admit on.
type Handler func(*Response, *reads.Request)

// A Filter answers some requests itself, or changes them, and passes the others on to next.
type Filter func(next Handler) Handler

// Chain returns a handler that takes a request through the filters in order, and then to last.
func Chain(last Handler, filters ...Filter) Handler {
	for _, filter := range slices.Backward(filters) {
		last = filter(last)
	}
	return last
}

// Options configure a Server.
type Options struct {
	Limits Limits
	Audit  Audit
	// Memory bounds what requests hold. Nil is no bound.
	Memory *budget.Budget
}

// A Server is what all the requests of one process have in common. It is safe for concurrent use.
type Server struct {
	// Lists, Watches and Others bound the requests of each kind that are under way.
	Lists, Watches, Others *Quota
	// Operations bounds those of the bulk gets that are under way.
	Operations *Quota

	options Options
	open    watchSet
	unready atomic.Bool
	counts  counts
	meter   *Meter
	// states has the runs of lists and initial states, and changes those of later events.
	states, changes *runCache
}

// NewServer returns a server that has had no request.
func NewServer(options Options) *Server {
	if options.Memory == nil {
		options.Memory = budget.New(math.MaxInt64, "")
	}
	s := &Server{options: options, meter: newMeter(), open: watchSet{members: map[Leaver]struct{}{}}}
	s.states, s.changes = newRunCache(options.Memory, stateLifetime), newRunCache(options.Memory, changeLifetime)
	quota := func(what string, perFlow, overall bound) *Quota {
		return &Quota{what: what, refusals: &s.counts.limited, perFlow: perFlow, overall: overall, flows: map[string]int{}}
	}
	limits := options.Limits
	s.Lists = quota("concurrent lists", bound{limits.ListsPerCaller, "--max-lists-per-caller"}, bound{limits.Lists, "--max-lists"})
	s.Watches = quota("open watches", bound{limits.WatchesPerCaller, "--max-watches-per-caller"}, bound{})
	s.Others = quota("concurrent requests", bound{maxOthersPerCaller, "other than lists and watches"}, bound{})
	s.Operations = quota("operations", bound{maxOperationsPerCaller, "in all its bulk gets that are under way"}, bound{})
	return s
}

// HTTP returns a handler of net/http that starts each request on its way through a chain.
func (s *Server) HTTP(chain Handler) http.Handler {
	return http.HandlerFunc(func(inner http.ResponseWriter, r *http.Request) {
		w := &Response{ResponseWriter: inner, server: s}
		defer w.finish(r)
		memory := s.options.Memory.NewClaim(w.abort)
		defer memory.Close()
		w.backlog = memory.NewBacklog()
		defer w.backlog.Close()
		chain(w, &reads.Request{Request: r, Arrived: time.Now(), Memory: memory})
	})
}
