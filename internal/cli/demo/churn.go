package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/klog/v2"
)

const (
	churnInterval = 200 * time.Millisecond

	// A pod that has restarted this often is replaced instead.
	maxRestarts = 2
)

// churn keeps the cluster changing until ctx ends or kube-apiserver dies. A change that is
// refused is only logged, since the user is free to delete the CRD or add a quota.
func (c *cluster) churn(ctx context.Context) error {
	restarts := make([]int32, podCount)
	ticker := time.NewTicker(churnInterval)
	defer ticker.Stop()
	for step := 1; ; step++ {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		switch err := c.change(ctx, step, restarts); {
		case utilnet.IsConnectionRefused(err):
			return fmt.Errorf("the sandbox's kube-apiserver has died: %w", err)
		case err != nil && ctx.Err() == nil:
			klog.FromContext(ctx).Error(err, "The demo could not change an object")
		}
	}
}

// change makes one change. As in a real cluster, most are to pods.
func (c *cluster) change(ctx context.Context, step int, restarts []int32) error {
	switch step % 10 {
	case 0:
		return c.applyNode(ctx, rand.N(nodeCount))
	case 2:
		return c.rotateSecret(ctx, pick(apps))
	case 4:
		return c.applyConfigMap(ctx, pick(apps), step)
	case 6:
		return c.applyWidget(ctx, rand.N(widgetCount), pick(colors))
	}

	pod := rand.N(podCount)
	restarts[pod]++
	if restarts[pod] > maxRestarts {
		restarts[pod] = 0
		// No kubelet would ever finish a graceful deletion.
		err := c.core.Pods(namespace).Delete(ctx, podName(pod), *metav1.NewDeleteOptions(0))
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return c.applyPod(ctx, pod, restarts[pod])
}

func pick(choices []string) string { return choices[rand.N(len(choices))] }
