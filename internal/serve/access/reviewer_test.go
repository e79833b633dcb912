package access

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/kubefan/kubefan/internal/testkit/fake"
)

// ask starts n requests that each need a review of their own, and expects them to succeed.
func (x *fixture) ask(requests *sync.WaitGroup, token string, n int) {
	x.SetToken(token, fake.User(token, "dev"))
	for i := range n {
		requests.Go(func() { x.expect(get(token, fmt.Sprintf("/api/v1/namespaces/a/secrets/%d/status", i)), http.StatusOK) })
	}
	fake.Pass(0)
}

func TestOneCallerCannotCrowdOutTheReviewsOfOthers(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		release := x.Hold(fake.IsAccessReview)
		var requests sync.WaitGroup
		x.ask(&requests, "greedy", 2*reviewsAtOnce)
		x.ask(&requests, "modest", 1)
		x.expectReviews(2, reviewsPerFlow+1)

		for _, token := range []string{"a", "b", "c"} {
			x.ask(&requests, token, reviewsPerFlow)
		}
		x.expectReviews(5, reviewsAtOnce)
		release()
		requests.Wait()
	})
}

func TestCallerWhoseQueueIsFullGets429(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		x.c.reviews.maxQueued = 20
		release := x.Hold(fake.IsAccessReview)
		var requests sync.WaitGroup
		x.ask(&requests, "alice", 20)

		x.expectList("alice", http.StatusTooManyRequests)

		release()
		requests.Wait()
		x.expectList("alice", http.StatusOK)
		if n := len(x.c.reviews.flows); n > 0 {
			t.Errorf("%d empty queues are kept", n)
		}
	})
}

func TestReviewsKeepToTheirBudget(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		x.expectList("alice", http.StatusOK)
		x.c.reviews.budget = rate.NewLimiter(10, 1)
		start := time.Now()
		var requests sync.WaitGroup
		x.ask(&requests, "alice", 21)
		requests.Wait()
		if took := time.Since(start).Round(time.Millisecond); took != 2*time.Second {
			t.Errorf("21 reviews at 10 a second took %v", took)
		}

		x.c.reviews.budget = rate.NewLimiter(rate.Every(2*budgetWait), 1)
		x.c.reviews.budget.Allow()
		x.expect(get("alice", "/api/v1/pods"), http.StatusTooManyRequests)
	})
}
