package reads

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// watchOpenTimeout is twice what kube-apiserver lets a request wait in its queues.
const watchOpenTimeout = 30 * time.Second

// Forward has the upstream answer a get or list for which Serve returned nil.
func (d *Delegator) Forward(r *Request) *Answer {
	resp, err := d.send(r, r.URL, endToEnd(r.Header))
	return &Answer{Forwarded: true, Response: resp, Failure: err}
}

// forwardWatch has the upstream serve a watch, and passes its events on for as long as the caller
// has a lease. If the cluster cannot be asked for one, the watch lasts only as long as one would.
func (d *Delegator) forwardWatch(r *Request) (answer *Answer) {
	w := watchFor(r, nil)
	w.forwardable = true
	lease, refusal := d.Access.Authorize(d.impatient(r).Context(), r.Caller, r.Info, nil, r.Wake)
	switch {
	case refusal == nil:
		w.lease = lease
		defer func() {
			if answer.Watch == nil {
				lease.Release()
			}
		}()
	case !access.IsUndecided(refusal): // the upstream is still asked, for its own words
	case access.MayForward(refusal, true):
		w.lease, w.deadline, refusal = noLease{}, time.Now().Add(d.UnleasedTimeout), nil
	default:
		return &Answer{Failure: refusal}
	}

	u, options := askForEndOfState(r.URL)
	resp, err := d.send(r, u, eventHeader(r.Header))
	if err != nil {
		return &Answer{Forwarded: true, Failure: err}
	}
	if resp.StatusCode != http.StatusOK {
		return forwarded(resp)
	}
	if w.Framing, err = wire.FramingOf(resp.Header.Get("Content-Type")); err != nil {
		refusal = apierrors.NewInternalError(err)
	}
	if refusal != nil {
		_ = resp.Body.Close()
		return &Answer{Forwarded: true, Failure: refusal}
	}

	// Bookmarks and the caller's own timeout are the upstream's.
	w.events = startRelay(resp.Body, w.Framing, r.Wake, options)
	w.schedule(time.Now())
	return &Answer{Forwarded: true, Warnings: resp.Header.Values("Warning"), Watch: w}
}

// askForEndOfState returns the URL with which a watch is forwarded, and how it is relayed. Only
// a bookmark tells where an initial state ends, so that is asked for even if the caller did not.
func askForEndOfState(asked *url.URL) (*url.URL, relayOptions) {
	u, params := *asked, asked.Query()
	options := relayOptions{inState: startsWithState(params)}
	if options.dropBookmarks = options.inState && !isTrue(params["allowWatchBookmarks"]); options.dropBookmarks {
		u.RawQuery = "allowWatchBookmarks=true&" + u.RawQuery // the first value of a parameter counts
		if !params.Has("watch") {                             // the legacy route, which does not mark that end by itself
			u.RawQuery += "&watch=true"
		}
	}
	return &u, options
}

// startsWithState reports whether a watch begins with the objects that exist.
func startsWithState(params url.Values) bool {
	if asked := params["sendInitialEvents"]; len(asked) > 0 {
		return isTrue(asked)
	}
	rv := params.Get("resourceVersion")
	return rv == "" || rv == "0"
}

// isStreamingList reports whether a watch asks for the bookmark that ends its initial state.
// Others may get that too, but their clients do not wait for it.
func isStreamingList(params url.Values) bool {
	return isTrue(params["sendInitialEvents"]) && isTrue(params["allowWatchBookmarks"])
}

// isTrue reads a parameter as kube-apiserver does.
func isTrue(values []string) (is bool) {
	_ = runtime.Convert_Slice_string_To_bool(&values, &is, nil) // it has no errors
	return is
}

// askUpstream is the fallback of a read from a mirror.
type askUpstream struct {
	delegator *Delegator
	request   *Request
}

func (a askUpstream) ask(query url.Values, header http.Header) *http.Response {
	u := *a.request.URL
	if query != nil {
		u.RawQuery = query.Encode()
	}
	resp, err := a.delegator.send(a.request, &u, header)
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

// send makes a request as the caller of r. Closing the body ends it.
func (d *Delegator) send(r *Request, u *url.URL, header http.Header) (*http.Response, error) {
	identity, err := d.Access.Identity(r.Context(), r.Caller, r.Info)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(r.Context())
	req := &http.Request{Method: r.Method, URL: u, Header: header, RemoteAddr: r.RemoteAddr}
	if r.IsWatch() {
		// On a bulk socket the caller cannot give up on a watch that has yet to open.
		defer time.AfterFunc(watchOpenTimeout, cancel).Stop()
	}
	if r.failIfAway {
		defer d.Upstream.WhenAway(cancel)()
	}
	resp, err := d.Upstream.As(identity).RoundTrip(req.WithContext(ctx))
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

// eventHeader returns the headers of a watch whose events will be read here.
func eventHeader(header http.Header) http.Header {
	header = endToEnd(header)
	header.Del("Accept-Encoding")
	return header
}

func forwarded(resp *http.Response) *Answer { return &Answer{Forwarded: true, Response: resp} }

// readBody returns an answer of the upstream's as an Object, whose memory counts until release is called.
func (r *Request) readBody(resp *http.Response) (_ *Answer, release func(), _ error) {
	defer func() { _ = resp.Body.Close() }()
	body, taken, err := r.Memory.ReadAll(resp.Body)
	release = func() { r.Memory.Give(taken) }
	if apierrors.IsTooManyRequests(err) {
		return nil, release, err
	} else if err != nil {
		return nil, release, upstream.Unavailable(err)
	}
	return &Answer{Forwarded: true, Warnings: resp.Header.Values("Warning"), Object: &wire.Object{Raw: body}}, release, nil
}
