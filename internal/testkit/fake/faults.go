package fake

import (
	"errors"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

var noResource schema.GroupResource

// Statuses for Refuse and EndWatches.
var (
	ErrForbidden   = apierrors.NewForbidden(noResource, "", errors.New("no grant"))
	ErrExpired     = apierrors.NewResourceExpired("too old resource version")
	ErrInternal    = apierrors.NewInternalError(errors.New("something broke"))
	ErrUnavailable = apierrors.NewServiceUnavailable("try later")
	// ErrOverloaded has a Retry-After, as each 429 of API Priority and Fairness does.
	ErrOverloaded = apierrors.NewTooManyRequests("too many requests", 1)
)

// ErrNoAnswer is how requests and watches fail after GoAway.
var ErrNoAnswer = errors.New("connection refused")

type refusal struct {
	match  proxy.Match
	status *apierrors.StatusError
}

// Refuse answers matching requests with a status until stop is called. Open watches go on.
func (s *Server) Refuse(match proxy.Match, status *apierrors.StatusError) (stop func()) {
	r := &refusal{match, status}
	s.edit(func() { s.refusals = append(s.refusals, r) })
	return func() {
		s.edit(func() { s.refusals = slices.DeleteFunc(s.refusals, func(other *refusal) bool { return other == r }) })
	}
}

func (s *Server) refusalOf(r *http.Request) *apierrors.StatusError {
	for _, refusal := range s.refusals {
		if refusal.match(r) {
			return refusal.status
		}
	}
	return nil
}

// EndWatches ends the matching watches that are open. A status is sent as an ERROR event, io.EOF
// is a clean end, and any other error is a broken connection.
func (s *Server) EndWatches(match proxy.Match, how error) {
	s.edit(func() {
		for w := range s.watches {
			if w.end == nil && match(w.request) {
				w.end = how
			}
		}
	})
}

// GoAway breaks every watch, and answers no request until comeBack is called.
func (s *Server) GoAway() (comeBack func()) {
	s.Fail(func(*http.Request) error { return ErrNoAnswer })
	s.EndWatches(proxy.Any, ErrNoAnswer)
	return func() { s.Fail(nil) }
}

// StallStatesAfter makes each later watch that has more than n objects in its initial state send
// n of them, and then nothing until it ends. Zero lifts the limit.
func (s *Server) StallStatesAfter(n int) { s.edit(func() { s.stateLimit = n }) }

// PageLists answers each list that has a limit in pages of n objects, whatever that limit is.
func (s *Server) PageLists(n int) { s.edit(func() { s.pageSize = n }) }

// StopBookmarks leaves only the bookmarks that end an initial state.
func (s *Server) StopBookmarks() { s.edit(func() { s.noBookmarks = true }) }

// Last returns the latest matching request, without its body, or nil.
func (s *Server) Last(match proxy.Match) (last *http.Request) {
	s.Count(func(r *http.Request) bool {
		if match(r) {
			last = r
		}
		return false
	})
	return last
}

// IsOwn matches the requests that carry OwnToken.
func IsOwn(r *http.Request) bool { return r.Header.Get("Authorization") == "Bearer "+OwnToken }

// IsFill matches a watch that asks for an initial state.
func IsFill(r *http.Request) bool { return r.URL.Query().Get("sendInitialEvents") == "true" }

// IsTokenReview matches a TokenReview.
func IsTokenReview(r *http.Request) bool { return proxy.PathHas("/tokenreviews")(r) }

// IsAccessReview matches a SubjectAccessReview.
func IsAccessReview(r *http.Request) bool { return proxy.PathHas("/subjectaccessreviews")(r) }
