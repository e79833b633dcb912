package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

// busyJournal counts the changes that reach a briefly slow watcher of one resource among many idle ones.
// It has a cluster of its own, so that the other scenarios do not have these definitions.
func busyJournal(ctx context.Context, r *rig) (res result, err error) {
	const objectSize = 100 << 10
	idle, changes := r.scaled(300), r.scaled(100)
	client, err := dynamic.NewForConfig(r.sandbox.Admin())
	if err != nil {
		return res, err
	}

	group := func(i int) schema.GroupVersion {
		return schema.GroupVersion{Group: fmt.Sprintf("g%d.example.com", i), Version: "v1"}
	}
	things := make([]dynamic.ResourceInterface, 1+idle)
	err = inParallel(len(things), 8, func(i int) (err error) {
		things[i], err = defineThings(ctx, client, group(i))
		return err
	})
	if err != nil {
		return res, err
	}
	err = inParallel(len(things), 32, func(i int) error {
		var thing unstructured.Unstructured
		thing.SetGroupVersionKind(group(i).WithKind("Thing"))
		thing.SetName("only")
		thing.SetAnnotations(map[string]string{"padding": strings.Repeat("x", objectSize)})
		_, err := things[i].Create(ctx, &thing, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return res, err
	}

	received, err := on(ctx, r.gateway("--memory-limit=512Mi"), func(s *server) (received int, err error) {
		c, err := s.connectSlowly(ctx, s.adminToken)
		if err != nil {
			return 0, err
		}
		defer c.close()
		path := func(i int) string { return "/apis/" + group(i).String() + "/things?resourceVersion=0" }
		err = inParallel(len(things), 16, func(i int) error {
			_, err := c.request(ctx, http.MethodGet, path(i), nil)
			return err
		})
		if mirrored, failure := s.metric(ctx, "kubefan_mirror_following", nil); err != nil || int(mirrored) < len(things) {
			return 0, errors.Join(fmt.Errorf("%.0f of %d resources are mirrored", mirrored, len(things)), err, failure)
		}
		response, err := c.begin(ctx, path(0)+"&watch=true", jsonEncoding)
		if err != nil {
			return 0, err
		}
		defer response.Body.Close()

		for i := range changes {
			patch := fmt.Appendf(nil, `{"metadata":{"labels":{"round":"%d"}}}`, i)
			if _, err := things[0].Patch(ctx, "only", types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				return 0, err
			}
		}
		if err := sleep(ctx, time.Second); err != nil { // for the journals' memory to be divided again
			return 0, err
		}
		for events := json.NewDecoder(response.Body); received < changes; {
			var event struct{ Type watch.EventType }
			if err := events.Decode(&event); err != nil || event.Type == watch.Error {
				return received, err
			}
			if event.Type == watch.Modified {
				received++
			}
		}
		return received, nil
	})
	res.add(absolute(fmt.Sprintf("%d idle mirrors and a busy one: changes that a slow watcher gets", idle), figure{}, count(float64(received)), atLeast(float64(changes)), ""))
	res.note("--memory-limit is 512Mi, and each resource has one object of %s. The watcher reads nothing during %d changes, and then reads until it has them all or gets 410.", size(objectSize), changes)
	return res, err
}
