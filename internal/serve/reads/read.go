package reads

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	if err == nil && !answer.Forwarded {
		if answer.Warnings = slices.Clip(rd.source.Warnings()); rd.table != nil {
			err = rd.table.tabulate(answer)
		}
	}
	switch {
	case errors.Is(err, mirror.ErrClosed):
		return nil, err
	case err != nil:
		answer = &Answer{Failure: err, Warnings: rd.source.Warnings()}
	case answer.Forwarded:
		return answer, nil
	}
	answer.Format = rd.format
	return answer, nil
}

// waitFresh waits until the source has the state that the read asks for. Where it is sooner or
// necessary to have the upstream answer instead, it returns what ask does. ask is given the
// parameters that are to replace the read's own.
func (rd *read) waitFresh(ask func(replaced url.Values) *http.Response) (resp *http.Response, err error) {
	want := rd.freshness
	if want.Selector, want.OneOfMany = rd.selector, rd.OneOfMany; !rd.OneOfMany {
		want.Bypass = func(rv uint64, done func()) bool {
			replaced := url.Values{}
			// A second consistent read, after the source's own, would wait for the upstream's timer.
			if rv != 0 && want.Match == feed.Current && rd.verb != verbGet {
				notOlderThan(replaced, rv)
			}
			if resp = ask(replaced); resp != nil {
				upstream.OnClose(resp, done)
			}
			return resp != nil
		}
	}
	err = rd.source.WaitFresh(rd.Context(), want)
	return resp, err
}

func notOlderThan(params url.Values, rv uint64) {
	params.Set("resourceVersion", strconv.FormatUint(rv, 10))
	params.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
}

// askAgain asks for a get or list as the caller did, but for any parameters that are replaced.
func (rd *read) askAgain(replaced url.Values) *http.Response {
	var query url.Values
	if len(replaced) > 0 {
		query = rd.URL.Query()
		maps.Copy(query, replaced)
	}
	return rd.fallback.ask(query, endToEnd(rd.Header))
}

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

// confirmNow is confirmAccess for what is not from a source, and so may have changed at any time.
func confirmNow(ctx context.Context, lease *access.Lease) error {
	until, err := lease.Await(ctx)
	if err == nil && !until.After(time.Now()) {
		return upstream.Unavailable(errors.New("the caller's access cannot be confirmed"))
	}
	return err
}
