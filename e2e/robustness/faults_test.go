package robustness

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// TestPromisesHoldUnderFaults meets every fault once, in the order that the seed
// gives, and again for as long as -soak says.
func TestPromisesHoldUnderFaults(t *testing.T) {
	t.Parallel()
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("seed %d; to run it again: make soak SEED=%[1]d SOAK=%s", seed, *soakFlag)

	r := startRun(t, seed)
	defer r.validate(t)
	start := time.Now()
	for round := 0; round == 0 || time.Since(start) < *soakFlag; round++ {
		for _, i := range r.random.Perm(len(faults)) {
			mended := false
			t.Run(faults[i].name, func(t *testing.T) {
				r.strike(t, faults[i])
				mended = true
			})
			if !mended {
				return
			}
		}
	}

	// The roamers have almost always done all there is to do by now.
	r.writers.resume()
	eventually(t, func() error { return coverageOf(r.history.soFar()).gaps() })
	for _, metric := range []string{comparisonsMetric, probesMetric, selfChecksMetric} {
		eventually(t, func() error {
			if r.wary.counter(t, metric) == 0 {
				return fmt.Errorf("the run proves too little, as %s is 0", metric)
			}
			return nil
		})
	}
	reads := r.history.soFar()
	t.Logf("%d faults, %d reads, %v", len(r.history.strikes), len(reads), coverageOf(reads))
}
