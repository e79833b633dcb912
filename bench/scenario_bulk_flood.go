package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

// floodPatience is how long a flood waits for its answers.
const floodPatience = 20 * time.Second

// flooded is what became of a flood of bulk gets.
type flooded struct {
	mu                      sync.Mutex
	answered, refused       int
	lastAnswer, lastRefusal time.Duration
}

// bulkFlood measures what one caller's many large bulk gets do to another caller's watch.
func bulkFlood(ctx context.Context, r *rig) (res result, err error) {
	const limitMiB = 512
	gets, lists := r.scaled(100), r.scaled(10000)
	work := delivery{
		pods: r.scaled(2000), updates: 3 * updatesPerSecond, callers: 1, watches: 1,
		selection: func(int) selection { return selection{} },
		matches:   func(int, int) bool { return true },
	}
	if err := r.setPods(ctx, work.pods); err != nil {
		return res, err
	}
	tokens, err := r.callers(ctx, 2)
	if err != nil {
		return res, err
	}
	request := v1alpha1.BulkGetOperation{TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.BulkGetOperationKind}}
	for range lists {
		request.Operations = append(request.Operations, v1alpha1.GetOperation{
			Resource: metav1.GroupVersionResource{Version: "v1", Resource: "pods"}, Namespace: podNamespace,
			Options: metav1.ListOptions{ResourceVersion: "0", FieldSelector: byName(0).fields},
		})
	}
	body, err := json.Marshal(request)
	if err != nil {
		return res, err
	}

	var outcome flooded
	var quiet, during delivered
	peak, err := on(ctx, r.gateway("--warm=pods,pods/json", fmt.Sprintf("--memory-limit=%dMi", limitMiB)), func(s *server) (_ float64, err error) {
		if quiet, err = work.measure(ctx, r, s, r.updatePod); err != nil {
			return 0, err
		}
		var flooding errgroup.Group
		var writes atomic.Int64
		during, err = work.measure(ctx, r, s, func(writing context.Context, pod int) (uint64, error) {
			if writes.Add(1) == int64(r.scaled(updatesPerSecond))+1 { // the first after the warm-up
				flooding.Go(func() error { return outcome.flood(ctx, s, tokens[1], gets, body) })
			}
			return r.updatePod(writing, pod)
		})
		if err := errors.Join(err, flooding.Wait()); err != nil {
			return 0, err
		}
		return s.peakRSS()
	})
	if err != nil {
		return res, err
	}

	late := during.delay(99) - quiet.delay(99)
	res.add(
		withinTwice(fmt.Sprintf("%d bulk gets of %d lists from one caller: peak RSS", gets, lists), peak, limitMiB),
		row{work: "time until the last 429", gateway: duration(outcome.lastRefusal)},
		row{work: "added to the p99 delay of another's events", gateway: duration(late)}.judged(late.Seconds()*1e3, atMost(50), " ms"),
	)
	res.note("%d were refused, and %d answered within %s. Each list has one pod.", outcome.refused, outcome.answered, duration(outcome.lastAnswer))
	res.note("From the start of the write, the median and p99 delays were %s and %s without the flood, and %s and %s in its first 3 s.",
		duration(quiet.delay(50)), duration(quiet.delay(99)), duration(during.delay(50)), duration(during.delay(99)))
	return res, nil
}

// flood sends a bulk get n times at once.
func (f *flooded) flood(ctx context.Context, s *server, token string, n int, body []byte) error {
	c, err := s.connect(ctx, token)
	if err != nil {
		return err
	}
	defer c.close()
	patient, cancel := context.WithTimeout(ctx, floodPatience)
	defer cancel()
	start := time.Now()
	err = inParallel(n, n, func(int) error {
		request, err := s.newRequest(patient, token, http.MethodPost, v1alpha1.Path, body)
		if err != nil {
			return err
		}
		response, err := c.conn.RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		received, err := io.Copy(io.Discard, response.Body)

		f.mu.Lock()
		defer f.mu.Unlock()
		switch {
		case response.StatusCode == http.StatusTooManyRequests:
			f.refused, f.lastRefusal = f.refused+1, time.Since(start)
		case err != nil:
			return err
		case response.StatusCode == http.StatusOK && received > 10*int64(len(body)): // which statuses would not be
			f.answered, f.lastAnswer = f.answered+1, time.Since(start)
		default:
			return fmt.Errorf("a bulk get had %s and %d bytes", response.Status, received)
		}
		return nil
	})
	if patient.Err() != nil {
		return context.Cause(ctx) // the figures say how few were answered
	}
	return err
}
