package robustness

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

var (
	seedFlag = flag.Uint64("seed", 1, "the seed of the run; 0 takes a random one")
	soakFlag = flag.Duration("soak", 0, "go on with further rounds of faults for this long")
)

func TestMain(m *testing.M) {
	if settings := os.Getenv(replicaVariable); settings != "" {
		if err := serveAsReplica(settings); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	klog.SetLogger(logr.Discard()) // informers have much to say about faults
	ctrllog.SetLogger(logr.Discard())
	m.Run()
}

// patience is how long anything may take that has no promised time. It is far above
// what is usual, for a machine that is busy with other tests.
const patience = 90 * time.Second

// eventually waits until check passes, and otherwise ends the test with its last error.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	var last error
	_ = wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if last != nil {
		t.Fatalf("after %s: %v", patience, last)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sleep waits for d, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
