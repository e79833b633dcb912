package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// patience bounds every wait. It is long so that only a hang exceeds it, not a busy machine.
const patience = 40 * time.Second

// poll calls check until it succeeds, and otherwise returns its last error.
func poll(ctx context.Context, check func() error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	return errors.Join(last, err)
}

func eventually(t testing.TB, check func() error) {
	t.Helper()
	must(t, poll(t.Context(), check))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
