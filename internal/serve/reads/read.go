package reads

import (
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// A read is an authorized request on its way to being answered from a source.
type read struct {
	*Request
	*query
	source   feed.Source
	fallback fallback
	lease    *access.Lease // nil once a watch has taken it over
}

// A fallback has the upstream answer a read that its source cannot, or not soon.
type fallback interface {
	// ask makes the caller's request with these headers, and with another query unless that is
	// nil. It returns nil if the upstream will not answer: it is away or overloaded, or the
	// gateway may not impersonate this caller.
	ask(query url.Values, header http.Header) *http.Response
}

// noFallback is that of a read which cannot be forwarded.
type noFallback struct{}

func (noFallback) ask(url.Values, http.Header) *http.Response { return nil }

func (rd *read) releaseLease() {
	if rd.lease != nil {
		rd.lease.Release()
	}
}

// answer fails only with mirror.ErrClosed. Any other failure is an answer.
func (rd *read) answer() (answer *Answer, err error) {
	switch rd.verb {
	case verbGet:
		answer, err = rd.get()
	case verbList:
		answer, err = rd.list()
	default:
		answer, err = rd.watch()
	}
	if err == nil && rd.table != nil {
		err = tabulate(*rd.table, answer)
	}
	switch {
	case errors.Is(err, mirror.ErrClosed):
		return nil, err
	case err != nil:
		answer = &Answer{Failure: err}
	case answer.Forwarded:
		return answer, nil
	}
	answer.Format, answer.Warnings = rd.format, rd.source.Warnings()
	return answer, nil
}

// waitFresh waits until the source has the state that the read asks for. Where it is sooner
// or necessary to have the upstream answer instead, it returns what ask does.
func (rd *read) waitFresh(ask func() *http.Response) (resp *http.Response, err error) {
	want := rd.freshness
	if !rd.OneOfMany {
		want.Bypass = func(done func()) bool {
			if resp = ask(); resp != nil {
				upstream.OnClose(resp, done)
			}
			return resp != nil
		}
	}
	if err = rd.source.WaitFresh(rd.Context(), want); errors.Is(err, feed.ErrUnproven) {
		return nil, upstream.Unavailable(err)
	}
	return resp, err
}

// askAsIs asks for a get or list just as the caller did.
func (rd *read) askAsIs() *http.Response { return rd.fallback.ask(nil, endToEnd(rd.Header)) }

// confirmAccess checks that the caller may have the state that has just been read from the
// source, since the lease may have lapsed during a fill or proof. It returns a time at which
// the source had that state and the caller had access.
func (rd *read) confirmAccess() (time.Time, error) {
	now := time.Now()
	until, err := rd.lease.Await(rd.Context())
	switch {
	case err != nil:
		return time.Time{}, err
	case until.After(now):
		return now, nil
	case rd.source.UnchangedSince(rd.selector, until):
		return until, nil
	default:
		return time.Time{}, upstream.Unavailable(errors.New("the objects have changed since the caller's access was last confirmed"))
	}
}
