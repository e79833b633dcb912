package robustness

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// How soon a read must be answered in an outage. If the upstream refuses connections, the
// gateway must not wait for a timeout. If it is silent, the gateway may wait for one timeout
// but not two. Each limit is as high as that allows, for a busy machine.
const (
	promptIfRefused = upstream.RequestTimeout - time.Second
	promptIfSilent  = 2*upstream.RequestTimeout - time.Second
)

// An outage is a time in which no gateway could reach kube-apiserver.
type outage struct {
	until  time.Time
	prompt time.Duration
	open   []*read // watches on a mirror from before it began
	during []*read
}

func (o outage) violations() []violation {
	var found []violation
	for _, r := range o.open {
		if r.ended.Before(o.until) {
			found = append(found, violation{watchesOutlastOutage, r, fmt.Errorf("it ended %s before the outage did", o.until.Sub(r.ended.Time))})
		}
	}
	for _, r := range o.during {
		state, _ := r.split()
		took := r.ended.Sub(r.began.Time)
		switch {
		case r.mode.freshness == anyRevision && (state.rv == 0 || took > o.prompt):
			found = append(found, violation{staleReadsInOutage, r, fmt.Errorf("it had no state within %s", o.prompt)})
		case r.mode.freshness == consistent && (r.code != http.StatusServiceUnavailable || r.accepted || took > o.prompt):
			found = append(found, violation{promptFailure, r, fmt.Errorf("it had no 503 within %s", o.prompt)})
		}
	}
	return found
}

// stillNamespace has objects that never change. Reads in an outage use it, because a caller
// whose lease has lapsed is not promised any object that has changed since.
const stillNamespace = "still"

// outage calls begin, which must cut both gateways off from kube-apiserver, and records how
// they answer meanwhile. The caller must end the outage.
func (r *run) outage(t *testing.T, prompt time.Duration, begin func()) {
	t.Helper()
	// Only a caller who was allowed a read before the outage is promised it.
	eventually(t, func() error {
		for _, read := range r.readStill(t.Context(), patience, staleList, staleStream) {
			if !read.accepted {
				return fmt.Errorf("before the outage: %s", read)
			}
		}
		return nil
	})
	o := outage{prompt: prompt, open: r.cohort.witnessWatches(t)}

	begin()
	sleep(t.Context(), shortLease) // so that one gateway has only lapsed leases
	o.during = r.readStill(t.Context(), prompt, staleList, staleStream, consistentList, consistentStream)
	o.until = time.Now()
	r.history.outages = append(r.history.outages, o)
}

// readStill reads stillNamespace in each mode from each mirror, all at once.
func (r *run) readStill(ctx context.Context, timeout time.Duration, modes ...mode) []*read {
	var reads []*read
	var mu sync.Mutex // guards reads
	var running sync.WaitGroup
	for _, m := range r.mirrors() {
		for _, mode := range modes {
			running.Go(func() {
				ctx, hangUp := context.WithTimeout(ctx, timeout)
				defer hangUp()
				client := r.reader("outage reader")
				client.onEvent = func(e event) {
					if e.kind == watch.Bookmark {
						hangUp()
					}
				}
				q := m.request(mode)
				q.namespace, q.bookmarks = stillNamespace, true
				read := client.send(ctx, m.replica, q)

				mu.Lock()
				defer mu.Unlock()
				reads = append(reads, read)
			})
		}
	}
	running.Wait()
	return reads
}
