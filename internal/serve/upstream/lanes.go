package upstream

import (
	"cmp"
	"errors"
	"hash/maphash"
	"net/http"
	"slices"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// lanes are several ways to the upstream with the same credentials. With more than one, a
// server that hangs holds up only the requests that it has already been sent.
type lanes []*lane

func newLanes(config *rest.Config, count int) (lanes, error) {
	if count > 1 {
		config = rest.CopyConfig(config)
		config.WrapTransport = transport.Wrappers(withHTTP2(func(c *http.HTTP2Config) {
			// A silent connection is closed sooner only if another shows that there is a better server.
			c.SendPingTimeout, c.PingTimeout = pingInterval, 45*time.Second
		}), config.WrapTransport)
	}
	all := make(lanes, count)
	for i := range all {
		var err error
		if all[i], err = newLane(config); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// withHTTP2 returns a wrapper that configures the transport beneath it, and wraps nothing.
func withHTTP2(configure func(*http.HTTP2Config)) transport.WrapperFunc {
	return func(outer http.RoundTripper) http.RoundTripper {
		for rt := outer; ; {
			switch t := rt.(type) {
			case *http.Transport:
				t.HTTP2 = cmp.Or(t.HTTP2, &http.HTTP2Config{})
				configure(t.HTTP2)
				return outer
			case utilnet.RoundTripperWrapper:
				rt = t.WrappedRoundTripper()
			default:
				return outer
			}
		}
	}
}

// best returns the lane in the best state, and of those the first.
func (all lanes) best() *lane {
	best, state := all[0], all[0].state()
	for _, l := range all[1:] {
		if state == laneLive {
			break
		}
		if other := l.state(); other < state {
			best, state = l, other
		}
	}
	return best
}

// roundTrip sends a request on the preferred lane if that is live or cold, and otherwise on the
// best. It tries another if that is safe and may help. It returns the lane that answered.
func (all lanes) roundTrip(req *http.Request, preferred *lane) (*http.Response, *lane, error) {
	l := preferred
	if l.state() > laneCold {
		l = all.best()
	}
	rewindable := req.Body == nil || req.Body == http.NoBody || req.GetBody != nil
	for untried := all; ; {
		before := l.server()
		resp, sent, err := l.send(req, len(untried) > 1 && rewindable)
		if err == nil || len(untried) == 1 || !rewindable || req.Context().Err() != nil {
			return resp, l, err
		}
		// A read can be made again if its connection was lost, or opened just as it was given up.
		// A write may have taken effect.
		if lost := l.server() != before || errors.Is(err, errSlowDial); sent && (!lost || req.Method != http.MethodGet) {
			return nil, l, err
		}
		untried = slices.DeleteFunc(slices.Clone(untried), func(other *lane) bool { return other == l })
		if l = untried.best(); !errors.Is(err, errSlowDial) && l.state() != laneLive {
			return nil, l, err
		}
		if req = req.Clone(req.Context()); req.GetBody != nil {
			if req.Body, err = req.GetBody(); err != nil {
				return nil, l, err
			}
		}
	}
}

var laneSeed = maphash.MakeSeed()

// forConnection returns the lane for the requests that came on one of a client's connections.
// They stay with one server, as they would without the gateway, while clients spread over all.
func (all lanes) forConnection(remoteAddress string) *lane {
	return all[maphash.String(laneSeed, remoteAddress)%uint64(len(all))]
}
