// Bench gives the same work to kube-apiserver and to kubefan, each in its own
// process, and prints what it cost them. It needs Linux, for procfs.
//
//	go run ./bench [-run REGEXP] [-profile DIR] [-scale FRACTION]
//
// Every scenario checks what its clients received, and fails rather than report
// a figure for work that was not done. A failure sets the exit status; a missed
// target does not.
//
// To add a scenario, write a file with one function and list it in scenarios.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"slices"
	"syscall"
	"time"
)

// A scenario is one kind of work. It stops every server that it starts.
type scenario struct {
	name string
	run  func(context.Context, *rig) (result, error)
}

// Scenarios with as many pods stand together, so that pods are created once.
var scenarios = []scenario{
	{"informer-fan-out", informerFanOut},
	{"informers", informerStorm},
	{"label-watches", labelWatches},
	{"fan-out", fanOut},
	{"bulk-fan-out", socketFanOut},
	{"consistent-reads", consistentReads},
	{"bulk-get", bulkGet},
	{"list-json", lists(format{encoding: jsonEncoding}, atLeast(8))},
	{"list-json-gzip", lists(format{encoding: jsonEncoding, gzip: true}, target{})},
	{"list-protobuf", lists(format{encoding: protobufEncoding}, atLeast(4))},
	{"list-protobuf-gzip", lists(format{encoding: protobufEncoding, gzip: true}, target{})},
	{"changing-lists", changingLists},
	{"slow-lists", slowLists},
	{"bulk-flood", bulkFlood},
	{"connection-flood", connectionFlood},
	{"idle-watches", idleWatches},
	{"bulk-channels", idleChannels},
	{"revoke-1k", revocation(1000, 10, atMost(2))},
	{"revoke-20k", revocation(20000, 1, atMost(3))},
	{"hung-server", hungServer},
	{"throttled", throttledGateway},
	{"new-tokens", newTokens},
	{"stale-tokens", refusedTokens},
	{"large-mirror", largeMirror},
	{"view-delay", viewDelay},
	{"view-graph", viewGraph},
	{"view-agents", viewAgents},
	{"namespace-views", onOwnCluster(namespaceViews)},
	{"node-api", nodeAPI},
	{"kubelets", kubeletsStartPods},
	{"gc-new-crd", besideControllerManager(cascadeFromNewCRD)},
	{"gc-cascade", besideControllerManager(largeCascade)},
	{"gc-namespace", onOwnCluster(namespaceOfEvents)},
	{"gc-memory", besideControllerManager(collectorMemory)},
	{"gc-watches", besideControllerManager(collectorWatches)},
	{"cache-heap", cacheHeap},
	{"cache-sharing", cacheSharing},
	{"cache-reads", cacheReads},
	{"cache-references", onOwnCluster(cacheReferences)},
	{"busy-journal", onOwnCluster(busyJournal)},
	{"pinned-objects", pinnedObjects}, // last, as it leaves etcd large
}

// scenarioTimeout ends a scenario that waits for something that never comes.
const scenarioTimeout = 5 * time.Minute

type options struct {
	run        *regexp.Regexp
	profileDir string
	scale      float64
}

func main() {
	opts := options{run: regexp.MustCompile("")}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.Func("run", "run only the scenarios whose names match `regexp`", func(s string) (err error) {
		opts.run, err = regexp.Compile(s)
		return err
	})
	flags.StringVar(&opts.profileDir, "profile", "", "save the gateway's CPU and heap profiles in `dir`; profiling adds to its figures")
	flags.Float64Var(&opts.scale, "scale", 1, "do this `fraction` of the work, to check that a scenario runs")
	_ = flags.Parse(os.Args[1:]) // exits on error

	// The clients share the machine with the servers: spend memory to spare CPU.
	debug.SetGCPercent(400)

	if err := run(opts); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(opts options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	signal.Ignore(syscall.SIGPIPE) // or a closed stderr would end the run and leave a server behind

	if opts.scale <= 0 {
		return errors.New("-scale must be above 0")
	}
	chosen, err := choose(opts.run)
	if err != nil {
		return err
	}
	r, err := newRig(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.close()) }()

	var outcomes []outcome
	for _, s := range chosen {
		if ctx.Err() != nil {
			err = errors.Join(err, fmt.Errorf("stopped before %s: %w", s.name, context.Cause(ctx)))
			break
		}
		o := r.runScenario(ctx, s)
		if o.err != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", s.name, o.err))
		}
		outcomes = append(outcomes, o)
	}
	return errors.Join(err, writeReport(os.Stdout, r.conditions(), outcomes))
}

func choose(pattern *regexp.Regexp) ([]scenario, error) {
	var names []string
	chosen := slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool {
		names = append(names, s.name)
		return !pattern.MatchString(s.name)
	})
	if len(chosen) == 0 {
		return nil, fmt.Errorf("-run %q matches none of %v", pattern, names)
	}
	return chosen, nil
}
