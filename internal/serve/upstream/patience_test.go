package upstream

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubefan/kubefan/internal/testkit/fake"
)

func TestPatienceEndsOnlyAWaitThatMakesNoProgress(t *testing.T) {
	const patience = time.Second
	for name, test := range map[string]struct {
		patience time.Duration
		outcome  error // of each earlier request, one of which ends every half second
		want     error
	}{
		"others are answered":    {patience, nil, nil},
		"others are refused":     {patience, fake.ErrForbidden, nil},
		"others time out":        {patience, context.DeadlineExceeded, ErrSlow},
		"it cannot be forwarded": {0, context.DeadlineExceeded, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var progress Progress
				done := make(chan struct{})
				go func() {
					defer close(done)
					defer progress.Sent()(nil)
					for range 10 {
						ended := progress.Sent()
						time.Sleep(patience / 2)
						ended(test.outcome)
					}
				}()

				_, err := Await(WithPatience(t.Context(), test.patience), done, progress.StalledFor)

				if !errors.Is(err, test.want) {
					t.Errorf("the wait ended with %v, want %v", err, test.want)
				}
				<-done
				if stalled := progress.StalledFor(); stalled != 0 {
					t.Errorf("after an answer it has been stalled for %v", stalled)
				}
			})
		})
	}
}
