package main

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// startFloor starts a floor that answers every list with list, and begins a
// watch from version 0 with initial.
func (r *rig) startFloor(ctx context.Context, list, initial []byte) (*server, error) {
	s, err := r.startServer(ctx, "floor", nil)
	if err != nil {
		return nil, err
	}
	for path, body := range map[string][]byte{"/list": list, "/initial": initial} {
		if _, err := s.request(ctx, http.MethodPut, path, body); err != nil {
			s.stop()
			return nil, err
		}
	}
	return s, nil
}

// watchFloor is the starter of a floor that serves watches of one pod, at version 1.
func (r *rig) watchFloor(ctx context.Context) (*server, error) {
	pod, err := r.floorPod(ctx)
	if err != nil {
		return nil, err
	}
	pod.ResourceVersion = "1"
	list, err := wrap("PodList", &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: []corev1.Pod{*pod}})
	if err != nil {
		return nil, err
	}
	initial, err := podFrame(watch.Added, pod)
	if err != nil {
		return nil, err
	}
	return r.startFloor(ctx, list, initial)
}

func (r *rig) floorPod(ctx context.Context) (*corev1.Pod, error) {
	return r.admin.CoreV1().Pods(podNamespace).Get(ctx, podName(0), metav1.GetOptions{})
}

// A floorWriter hands a floor its events, already encoded.
type floorWriter struct {
	*client

	mu      sync.Mutex // held through an update, to keep versions in order
	pod     *corev1.Pod
	version uint64
}

func (r *rig) newFloorWriter(ctx context.Context, floor *server) (*floorWriter, error) {
	pod, err := r.floorPod(ctx)
	if err != nil {
		return nil, err
	}
	c, err := floor.connect(ctx, floor.adminToken)
	return &floorWriter{client: c, pod: pod, version: 1}, err
}

// update is the updater of a floor.
func (w *floorWriter) update(ctx context.Context, pod int) (uint64, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.version++
	w.pod.Name, w.pod.ResourceVersion = podName(pod), fmt.Sprint(w.version)
	frame, err := podFrame(watch.Modified, w.pod)
	if err != nil {
		return 0, err
	}
	_, err = w.request(ctx, http.MethodPost, "/events", frame)
	return w.version, err
}
