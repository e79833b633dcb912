package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// namespaceOfEvents times the deletion of a namespace that is full of Events, by a collector with
// the default rate limit. It has a cluster of its own, for the reason at besideControllerManager.
func namespaceOfEvents(ctx context.Context, r *rig) (res result, err error) {
	client, err := r.sandbox.StartClient(r.sandbox.Admin(), r.path("kubefan"), "gc", "--delete-namespaces")
	if err != nil {
		return res, err
	}
	collector, err := r.awaitCollecting(ctx, "kubefan gc", client)
	if err != nil {
		return res, err
	}
	defer collector.stop()

	const name = "doomed"
	n, core := r.scaled(600), r.admin.CoreV1()
	if _, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}); err != nil {
		return res, err
	}
	err = inParallel(n, 16, func(i int) error {
		event := &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: podName(i)}, InvolvedObject: corev1.ObjectReference{Namespace: name}}
		_, err := core.Events(name).Create(ctx, event, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return res, err
	}

	began := time.Now()
	if err := core.Namespaces().Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return res, err
	}
	err = awaitGone(ctx, func(ctx context.Context) error {
		_, err := core.Namespaces().Get(ctx, name, metav1.GetOptions{})
		return err
	})
	if err != nil {
		return res, err
	}
	res.add(absolute(fmt.Sprintf("a namespace with %d Events: time until it is gone", n), figure{}, duration(time.Since(began)), atMost(2), " s"))
	res.note("kubefan gc --delete-namespaces, at its default rate limit.")
	return res, nil
}
