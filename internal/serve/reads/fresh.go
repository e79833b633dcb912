package reads

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// freshen brings the mirror to the state that the read asks for. Where it is
// better or necessary to have the upstream answer instead, it returns what ask does.
func (rd *read) freshen(ask func() *http.Response) (*http.Response, error) {
	ctx, feed, target := rd.Context(), rd.holding.Feed, rd.rv
	if feed == nil {
		return nil, rd.awaitUnproven()
	}
	var err error
	switch rd.freshness {
	case anyState:
		return nil, nil
	case current:
		target, err = feed.Current(ctx, rd.Arrived)
	case notOlderThan, exact:
		err = feed.AwaitRevision(ctx, target)
	}
	if err != nil || feed.Reaches(ctx, target, upstream.InFlightWait) {
		return nil, err
	}

	if resp := rd.askIfLone(ask); resp != nil {
		return resp, nil
	}
	if err = feed.Prove(ctx, target); errors.Is(err, upstream.ErrUnproven) {
		if resp := ask(); resp != nil {
			return resp, nil
		}
		return nil, upstream.Unavailable(err)
	}
	return nil, err
}

// awaitUnproven is freshen where there is no upstream to ask: it can only wait for
// a revision that the read names.
func (rd *read) awaitUnproven() error {
	if rd.freshness != notOlderThan && rd.freshness != exact {
		return nil
	}
	ctx, cancel := context.WithTimeout(rd.Context(), upstream.ProbeTimeout)
	defer cancel()
	err := rd.holding.Mirror.WaitFor(ctx, rd.rv)
	if ctx.Err() != nil {
		return storage.NewTooLargeResourceVersionError(rd.rv, rd.holding.Mirror.RV(), 1)
	}
	return err
}

func (rd *read) askIfLone(ask func() *http.Response) *http.Response {
	if rd.OneOfMany || rd.IsNarrowed() {
		return nil
	}
	done, lone := rd.holding.Feed.Lone()
	if !lone {
		return nil
	}
	resp := ask()
	if resp == nil {
		done()
	} else {
		upstream.OnClose(resp, done)
	}
	return resp
}

// ask has the upstream answer an authorized read, and returns nil if it will not:
// it is away or overloaded, or the gateway may not impersonate this caller.
func (rd *read) ask(query url.Values, header http.Header) *http.Response {
	if rd.IsNarrowed() {
		return nil
	}
	u := *rd.URL
	if query != nil {
		u.RawQuery = query.Encode()
	}
	resp, err := rd.send(rd.Request, &u, header)
	if err != nil {
		return nil
	}
	switch resp.StatusCode {
	case http.StatusOK, http.StatusNotFound, http.StatusGone:
		return resp
	default:
		_ = resp.Body.Close()
		return nil
	}
}

// askAsIs asks for a get or list just as the caller did.
func (rd *read) askAsIs() *http.Response { return rd.ask(nil, endToEnd(rd.Header)) }

// watchOpenTimeout is twice what kube-apiserver lets a request wait in its queues.
const watchOpenTimeout = 30 * time.Second

// send makes a request as the caller of r. Closing the body ends it.
func (s *Service) send(r *Request, u *url.URL, header http.Header) (*http.Response, error) {
	identity, err := s.Access.Identity(r.Context(), r.Caller, r.Info)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(r.Context())
	req := &http.Request{Method: r.Method, URL: u, Header: header}
	if r.IsWatch() {
		// On a bulk socket the caller cannot give up on a watch that has yet to open.
		defer time.AfterFunc(watchOpenTimeout, cancel).Stop()
	}
	resp, err := s.Upstream.As(identity).RoundTrip(req.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, upstream.Unavailable(err)
	}
	upstream.OnClose(resp, cancel)
	return resp, nil
}

// endToEnd returns the headers that do not belong to the caller's connection.
func endToEnd(header http.Header) http.Header {
	header = header.Clone()
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return name == "Connection" || name == "Upgrade" || name == "Keep-Alive" || name == "Te" ||
			strings.HasPrefix(name, "Proxy-") || strings.HasPrefix(name, "Sec-Websocket-")
	})
	return header
}

func forwarded(resp *http.Response) *Answer { return &Answer{Forwarded: true, Response: resp} }
