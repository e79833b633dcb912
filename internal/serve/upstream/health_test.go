package upstream

import (
	"context"
	"errors"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestUpstreamIsAwayFromAFailureUntilItAnswers(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		comeBack := server.GoAway()
		_, _, err := c.Version(t.Context())
		c.Observe(err)
		time.Sleep(time.Second)
		if err := c.Away(); !apierrors.IsServiceUnavailable(err) || c.Ready() || !errors.Is(c.LastFailure(), fake.ErrNoAnswer) {
			t.Errorf("in the outage: Away is %v, Ready %v and LastFailure %v", err, c.Ready(), c.LastFailure())
		}

		server.SetReady(false) // which is an answer too
		comeBack()
		time.Sleep(2 * outageCheckInterval)
		if err := c.Away(); err != nil || c.Ready() || c.LastFailure() != nil {
			t.Errorf("while it starts: Away is %v, Ready %v and LastFailure %v", err, c.Ready(), c.LastFailure())
		}
	})
}

func TestOneLostRequestIsNoOutage(t *testing.T) {
	withClient(t, func(t *testing.T, _ *fake.Server, c *Client) {
		c.Observe(context.DeadlineExceeded)
		if err := c.Away(); err != nil {
			t.Errorf("Away is %v, though /readyz answers", err)
		}
	})
}

func TestAnswersAndCancellationsStartNoCheck(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		for _, err := range []error{nil, fake.ErrUnavailable, fake.ErrForbidden, context.Canceled} {
			if c.Observe(err); c.Away() != nil || server.Count(proxy.Any) > 0 {
				t.Fatalf("%v was taken for a sign of an outage", err)
			}
		}
	})
}

func TestOnlyTheFirstRequestsWaitForAnUpstreamThatHangs(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		server.Hold(proxy.Any)
		start := time.Now()
		c.Observe(context.DeadlineExceeded)
		for range 3 {
			if err := c.Away(); err == nil || time.Since(start) != firstCheckWait {
				t.Errorf("Away is %v after %v, want 503 after %v", err, time.Since(start), firstCheckWait)
			}
		}
	})
}

func TestReadinessIsReusedOnlyBriefly(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		if !c.Ready() {
			t.Fatal("a ready server is not Ready")
		}
		server.SetReady(false)
		if !c.Ready() {
			t.Error("the server was asked again at once")
		}
		time.Sleep(300 * time.Millisecond)
		if c.Ready() {
			t.Error("the old answer is still used")
		}
	})
}
