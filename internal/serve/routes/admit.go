package routes

import (
	"cmp"
	"net"

	"github.com/google/uuid"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/reads"
)

// AuditIDHeader carries the ID under which a request is in the audit logs.
const AuditIDHeader = "Audit-Id"

// Admit finds out what a request is and who made it, or refuses it. From there on the
// request is audited, and charged to its caller.
func (s *Server) Admit(callers *access.Controller) Filter {
	return func(next Handler) Handler {
		return func(w *Response, r *reads.Request) {
			// The upstream adopts the ID, so that both audit logs tell of the same request.
			id := []string{cmp.Or(r.Header.Get(AuditIDHeader), uuid.NewString())}
			r.Header[AuditIDHeader], w.Header()[AuditIDHeader] = id, id

			err := CheckSize(r.Request)
			if err == nil {
				// A path that does not parse names no resource, and so is forwarded.
				r.Info, _ = reads.InfoOf(r.Request)
				r.Caller, err = s.authenticate(callers, r)
			} else {
				s.CountOverLimit()
			}
			w.account = s.meter.open(accountName(r.Caller))
			defer w.account.close()

			if err != nil {
				s.options.Audit.refuse(w, r, err)
				return
			}
			w.countsBytes, r.Memory.Caller = true, r.Caller.Flow()
			s.options.Audit.serve(w, r, next)
		}
	}
}

// authenticate counts a request against its address while it may be waiting for a review.
func (s *Server) authenticate(callers *access.Controller, r *reads.Request) (*access.Caller, error) {
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	waiting := s.options.Memory.NewClaim(func() {})
	waiting.Caller = "address " + address
	defer waiting.Close()
	if r.URL.Path == status.MetricsPath || r.URL.Path == status.Path {
		waiting.Add(requestMemory) // these must work when memory is short, to show why
	} else if err := waiting.Take(memoryOf(r)); err != nil {
		return nil, err
	}
	return callers.Authenticate(r.Request)
}
