// Package property runs rapid's property tests from a fixed seed, so that a test
// fails on every run or on none.
//
// To explore further, set RAPID_SEED or pass -rapid.seed, where 0 picks a seed at
// random, and raise RAPID_CHECKS.
package property

import (
	"flag"
	"os"
	"testing"

	"pgregory.net/rapid"
)

const defaultSeed = "1"

func init() {
	setDefault("rapid.seed", "RAPID_SEED", defaultSeed)
	// The seed in the log reproduces a failure, with no file left in the tree.
	setDefault("rapid.nofailfile", "RAPID_NOFAILFILE", "true")
}

func setDefault(name, variable, value string) {
	if _, set := os.LookupEnv(variable); set {
		return
	}
	if err := flag.Set(name, value); err != nil {
		panic(err)
	}
}

// Check logs the seed, and fails t if it finds a case in which holds fails.
func Check(t *testing.T, holds func(*rapid.T)) {
	t.Helper()
	t.Logf("-rapid.seed=%s", flag.Lookup("rapid.seed").Value)
	rapid.Check(t, holds)
}
