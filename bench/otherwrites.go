package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const otherWritesPerSecond = 20

// whileAnotherIsWritten runs work while a ConfigMap is written steadily. On a cluster with no
// writes, a mirror is at the latest revision and needs no proof. work is given a function that
// returns the revision of the last write that has finished.
func (c *cluster) whileAnotherIsWritten(ctx context.Context, work func(lastWrite func() uint64) error) error {
	configMaps := c.admin.CoreV1().ConfigMaps(gatewayNamespace)
	written, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "heartbeat-"}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	var last atomic.Uint64
	write := func() error {
		written.Data = map[string]string{"after": written.ResourceVersion}
		if written, err = configMaps.Update(ctx, written, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("writing another resource: %w", err)
		}
		version, err := strconv.ParseUint(written.ResourceVersion, 10, 64)
		last.Store(version)
		return err
	}
	if err := write(); err != nil {
		return err
	}

	worked := make(chan error)
	go func() { worked <- work(last.Load) }()
	for ticks := time.Tick(time.Second / otherWritesPerSecond); ; {
		select {
		case err := <-worked:
			return err
		case <-ticks:
			if err := write(); err != nil {
				return errors.Join(err, <-worked)
			}
		}
	}
}

// costOfOtherWrites returns the share of a core that kube-apiserver takes for those writes and its own idling.
func (r *rig) costOfOtherWrites(ctx context.Context) (share float64, _ error) {
	const span = 4 * time.Second
	err := r.whileAnotherIsWritten(ctx, func(func() uint64) error {
		cpu, err := r.apiServer().cpuDuring(ctx, func() error { return sleep(ctx, span) })
		share = cpu.Seconds() / span.Seconds()
		return err
	})
	return share, err
}
