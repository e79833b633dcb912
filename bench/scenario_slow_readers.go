package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// slowLists measures the memory for one caller's crowd of slow readers of a gzipped list.
func slowLists(ctx context.Context, r *rig) (res result, err error) {
	const limitMiB, duration = 512, 12 * time.Second
	pods, readers, f := r.scaled(2000), r.scaled(1000), format{encoding: protobufEncoding, gzip: true}
	if err := r.setPods(ctx, pods); err != nil {
		return res, err
	}
	tokens, err := r.callers(ctx, 1)
	if err != nil {
		return res, err
	}
	gateway := r.gateway("--warm=pods", fmt.Sprintf("--memory-limit=%dMi", limitMiB), fmt.Sprint("--max-lists-per-caller=", readers))
	peak, err := on(ctx, gateway, func(s *server) (float64, error) {
		deadline := time.Now().Add(duration)
		err := inParallel(readers, readers, func(i int) error {
			if err := sleep(ctx, time.Duration(i)*3*time.Millisecond); err != nil {
				return err
			}
			c, err := s.connectSlowly(ctx, tokens[0])
			if err != nil {
				return err
			}
			defer c.close()
			response, err := c.readPods(ctx, f, url.Values{"resourceVersion": {"0"}})
			if err != nil {
				return err
			}
			defer response.Body.Close()
			var body bytes.Buffer
			checked, kept := i%100 == 0, io.Discard
			if checked {
				kept = &body
			}
			if err = trickle(ctx, kept, response.Body, deadline); errors.Is(err, io.EOF) {
				err = nil // at a small -scale
			}
			if err != nil || !checked {
				return err
			}
			_, err = body.ReadFrom(response.Body)
			return errors.Join(err, f.checkCount(body.Bytes(), pods))
		})
		if err != nil {
			return 0, err
		}
		return s.peakRSS()
	})
	res.add(withinTwice(fmt.Sprintf("%d slow readers of a gzipped list of %d pods: peak RSS", readers, pods), peak, limitMiB))
	res.note("--memory-limit is %dMi. Each has a connection and reads 32 KiB a second. None is refused, and one in a hundred then reads and checks the rest.", limitMiB)
	return res, err
}

// pinnedObjects measures the memory for slow readers of a list whose objects keep changing.
func pinnedObjects(ctx context.Context, r *rig) (res result, err error) {
	const limitMiB, objects, objectSize, changesPerSecond = 192, 72, 700 << 10, 20
	seconds, configMaps := r.scaled(20), r.admin.CoreV1().ConfigMaps(callerNamespace)
	err = inParallel(objects, 4, func(i int) error {
		large := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: podName(i)}, BinaryData: map[string][]byte{"key": make([]byte, objectSize)}}
		_, err := configMaps.Create(ctx, large, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return res, err
	}

	var dropped atomic.Int64
	var took time.Duration
	peak, err := on(ctx, r.gateway("--warm=configmaps", fmt.Sprintf("--memory-limit=%dMi", limitMiB)), func(s *server) (float64, error) {
		c, err := s.connectSlowly(ctx, s.adminToken)
		if err != nil {
			return 0, err
		}
		reading, stopReading := context.WithCancelCause(ctx)
		defer c.close()
		defer stopReading(nil)

		start := time.Now()
		err = inParallel(seconds*changesPerSecond, 4, func(i int) error {
			if err := sleep(ctx, time.Until(start.Add(time.Duration(i)*time.Second/changesPerSecond))); err != nil {
				return err
			}
			if i%changesPerSecond == 0 {
				response, err := c.begin(reading, "/api/v1/namespaces/"+callerNamespace+"/configmaps?resourceVersion=0", protobufEncoding)
				if err != nil {
					return err
				}
				go func() {
					defer response.Body.Close()
					if err := trickle(reading, io.Discard, response.Body, start.Add(scenarioTimeout)); errors.Is(err, io.EOF) {
						stopReading(errors.New("a part of a list ended as if it were the whole"))
					} else if reading.Err() == nil {
						dropped.Add(1)
					}
				}()
			}
			_, err := configMaps.Patch(ctx, podName(i%objects), types.MergePatchType, fmt.Appendf(nil, `{"data":{"round":"%d"}}`, i), metav1.PatchOptions{})
			return err
		})
		if err := errors.Join(err, context.Cause(reading)); err != nil {
			return 0, err
		}
		took = time.Since(start)
		return s.peakRSS()
	})
	res.add(withinTwice("slow readers of a changing 50 MB list: peak RSS", peak, limitMiB))
	res.note("--memory-limit is %dMi. %d objects of %s changed %d times in %s. A reader began after every %d changes, and %d of %d were dropped.",
		limitMiB, objects, size(objectSize), seconds*changesPerSecond, duration(took), changesPerSecond, dropped.Load(), seconds)
	return res, err
}
