package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/prometheus/procfs"

	"github.com/kubefan/kubefan/internal/kube/status"
)

// cpu returns the CPU time, user and system, that the server has used. It adds
// up the scheduler's nanoseconds for each thread, as /proc/PID/stat counts in
// ticks of 10 ms. That would miss a thread that had ended; Go keeps its threads.
func (s *server) cpu() (time.Duration, error) {
	threads, err := procfs.AllThreads(s.pid)
	if err != nil {
		return 0, err
	}
	var total time.Duration
	for _, thread := range threads {
		stat, err := thread.Schedstat()
		if err != nil {
			return 0, err
		}
		total += time.Duration(stat.RunningNanoseconds)
	}
	return total, nil
}

// cpuDuring returns the CPU time that the server uses while work runs. This is
// also the span that -profile records.
func (s *server) cpuDuring(ctx context.Context, work func() error) (_ time.Duration, err error) {
	if s.profiles != "" {
		finish, startErr := s.startProfiles(ctx)
		if startErr != nil {
			return 0, startErr
		}
		defer func() { err = errors.Join(err, finish()) }()
	}
	before, err := s.cpu()
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, err := s.cpu()
	return after - before, err
}

// cpuOfBothDuring is cpuDuring for a server and for kube-apiserver, which may be the same.
func (r *rig) cpuOfBothDuring(ctx context.Context, s *server, work func() error) (own, apiServer time.Duration, err error) {
	own, err = s.cpuDuring(ctx, func() (err error) {
		apiServer, err = r.apiServer().cpuDuring(ctx, work)
		return err
	})
	return own, apiServer, err
}

// rss returns the server's resident memory in bytes. It leaves out the pages of
// the executable, which the kernel drops at will, and counts any swapped out.
func (s *server) rss() (float64, error) {
	process, err := procfs.NewProc(s.pid)
	if err != nil {
		return 0, err
	}
	memory, err := process.NewStatus()
	return float64(memory.RssAnon + memory.VmSwap), err
}

// collectGarbage runs the server's collector, so that a measurement does not
// pay for what came before it.
func (s *server) collectGarbage(ctx context.Context) error {
	_, err := s.request(ctx, http.MethodGet, heapProfilePath, nil)
	return err
}

// liveHeap returns the bytes of the server's heap that are reachable.
func (s *server) liveHeap(ctx context.Context) (float64, error) {
	// What lies in a sync.Pool outlives one collection.
	if err := errors.Join(s.collectGarbage(ctx), s.collectGarbage(ctx)); err != nil {
		return 0, err
	}
	heap, err := s.metric(ctx, "go_memstats_heap_alloc_bytes", nil)
	if err == nil && heap == 0 {
		err = errors.New("its metrics do not give the size of the heap")
	}
	return heap, err
}

// metric returns the sum of the server's series that have the name and labels.
func (s *server) metric(ctx context.Context, name string, labels model.LabelSet) (float64, error) {
	path := "/metrics"
	if s.source != "" { // so it is kubefan
		path = status.MetricsPath
	}
	text, err := s.request(ctx, http.MethodGet, path, nil)
	if err != nil {
		return 0, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return 0, fmt.Errorf("reading %s: %w", path, err)
	}
	var sum float64
	for _, series := range families[name].GetMetric() {
		matched := 0
		for _, label := range series.GetLabel() {
			if want, ok := labels[model.LabelName(label.GetName())]; ok && string(want) == label.GetValue() {
				matched++
			}
		}
		if matched == len(labels) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
		}
	}
	return sum, nil
}

// reviews returns how many SubjectAccessReviews kube-apiserver has answered.
func (r *rig) reviews(ctx context.Context) (float64, error) {
	return r.apiServer().metric(ctx, "apiserver_request_total", model.LabelSet{"resource": "subjectaccessreviews"})
}

// reviewsDuring returns how many it answers while work runs.
func (r *rig) reviewsDuring(ctx context.Context, work func() error) (float64, error) {
	before, err := r.reviews(ctx)
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, err := r.reviews(ctx)
	return after - before, err
}
