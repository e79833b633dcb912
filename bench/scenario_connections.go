package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
)

// connectionFlood measures the memory for more connections than the gateway has room for. Each
// reads a list, so that its buffers grow, and then holds a watch.
func connectionFlood(ctx context.Context, r *rig) (res result, err error) {
	const limitMiB = 192
	connections, pods := r.scaled(6000), max(r.scaled(2000), podsPerNode)
	tokens, err := r.callers(ctx, r.scaled(200))
	if err := errors.Join(err, r.setPods(ctx, pods)); err != nil {
		return res, err
	}
	var served, refused atomic.Int64
	peak, err := on(ctx, r.gateway("--warm=pods", fmt.Sprintf("--memory-limit=%dMi", limitMiB)), func(s *server) (float64, error) {
		clients := make(crowd, connections)
		defer clients.close()
		err := inParallel(connections, 8, func(i int) (err error) {
			if clients[i], err = s.connect(ctx, tokens[i%len(tokens)]); err != nil {
				return err
			}
			if _, err = clients[i].list(ctx, format{encoding: protobufEncoding}, "spec.nodeName="+nodeName(i%pods)); err == nil {
				_, err = clients[i].watch(ctx, byName(i%pods), 0)
			}
			switch {
			case err == nil:
				served.Add(1)
			case strings.Contains(err.Error(), "429 Too Many Requests"):
				refused.Add(1)
				clients[i].close()
			default:
				return err
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
		return s.peakRSS()
	})
	res.add(withinTwice(fmt.Sprintf("%d connections each list and then watch: peak RSS", connections), peak, limitMiB))
	res.note("--memory-limit is %dMi. %d were served, and %d got 429.", limitMiB, served.Load(), refused.Load())
	return res, err
}
