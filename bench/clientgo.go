package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// watcher returns a client-go client on c's connection, for the API below a path.
// Any answer but a watch from the expected source is reported to fail.
func (c *client) watcher(root string, retries *atomic.Int64, fail func(error)) (corev1client.CoreV1Interface, error) {
	checked := streamingOnly{transport.NewBearerAuthRoundTripper(c.token, c.conn), c.server, retries, fail}
	config := &rest.Config{Host: "https://" + c.server.address + root, ContentConfig: rest.ContentConfig{ContentType: string(protobufEncoding)}}
	return corev1client.NewForConfigAndClient(config, &http.Client{Transport: checked})
}

// nextAdded returns the name in the next event, which must be ADDED, or "" at the end of an initial state.
func nextAdded(w watch.Interface) (string, error) {
	for e := range w.ResultChan() {
		switch object, _ := e.Object.(metav1.Object); {
		case e.Type == watch.Added:
			return object.GetName(), nil
		case e.Type != watch.Bookmark:
			return "", fmt.Errorf("unexpected %s event: %v", e.Type, e.Object)
		case object.GetAnnotations()[metav1.InitialEventsAnnotationKey] != "":
			return "", nil
		}
	}
	return "", errors.New("the watch has ended")
}

// streamingList opens a watch as an informer does, and returns the names in its initial state.
func streamingList(ctx context.Context, open func(context.Context, metav1.ListOptions) (watch.Interface, error), fields string) (watch.Interface, []string, error) {
	w, err := open(ctx, metav1.ListOptions{
		FieldSelector: fields, SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, AllowWatchBookmarks: true,
	})
	var names []string
	for err == nil {
		var name string
		if name, err = nextAdded(w); name == "" {
			break
		}
		names = append(names, name)
	}
	return w, names, err
}
