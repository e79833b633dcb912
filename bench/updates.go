package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	updatesPerSecond = 40
	updateAnnotation = "example.com/heartbeat"
)

// An update is one finished write.
type update struct {
	pod     int
	version uint64
	sent    time.Time
}

// An updater changes a pod, and returns its new resourceVersion.
type updater func(ctx context.Context, pod int) (uint64, error)

// updatePod is the updater of the real cluster.
func (c *cluster) updatePod(ctx context.Context, pod int) (uint64, error) {
	return c.updatePodIn(ctx, podNamespace, pod)
}

func (c *cluster) updatePodIn(ctx context.Context, namespace string, pod int) (uint64, error) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"%016x"}}}`, updateAnnotation, rand.Uint64())
	updated, err := c.admin.CoreV1().Pods(namespace).Patch(ctx, podName(pod), types.MergePatchType, patch,
		metav1.PatchOptions{FieldManager: "heartbeat"})
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(updated.ResourceVersion, 10, 64)
}

// updateSteadily updates the pods in turn, n times in all, and returns the
// updates in the order of their versions. It keeps to its pace even if the
// server does not, so that a slow server cannot lighten its own load.
func updateSteadily(ctx context.Context, write updater, n, pods int) ([]update, error) {
	updates := make([]update, n)
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for i := range updates {
		group.Go(func() (err error) {
			if err := sleep(ctx, time.Until(start.Add(time.Duration(i)*time.Second/updatesPerSecond))); err != nil {
				return err
			}
			updates[i] = update{pod: i % pods, sent: time.Now()}
			updates[i].version, err = write(ctx, i%pods)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("updating pods: %w", err)
	}
	slices.SortFunc(updates, func(a, b update) int { return cmp.Compare(a.version, b.version) })
	return updates, nil
}
