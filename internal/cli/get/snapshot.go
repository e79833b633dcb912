package get

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/bulk"
)

// maxSeparateReads bounds the requests in flight when subjects are read one by one.
const maxSeparateReads = 8

// A snapshot is the state of a subject, or why it could not be had.
type snapshot struct {
	objects         []*unstructured.Unstructured
	resourceVersion string // of a list; empty for a named object
	err             error
}

// readAll returns a snapshot of each subject. Its error is one that concerns them all.
func readAll(ctx context.Context, client *bulk.Client, subjects []subject) ([]snapshot, error) {
	snapshots, err := readTogether(ctx, client, subjects...)
	if !apierrors.IsForbidden(err) && !apierrors.IsBadRequest(err) {
		return snapshots, err
	}
	if len(subjects) == 1 {
		return []snapshot{{err: err}}, nil
	}

	// One operation that is forbidden or malformed has the whole request refused.
	snapshots = make([]snapshot, len(subjects))
	var group errgroup.Group
	group.SetLimit(maxSeparateReads)
	for i, subject := range subjects {
		group.Go(func() error {
			snapshots[i] = read(ctx, client, subject)
			return ctx.Err()
		})
	}
	return snapshots, group.Wait()
}

func read(ctx context.Context, client *bulk.Client, subject subject) snapshot {
	snapshots, err := readTogether(ctx, client, subject)
	if err != nil {
		return snapshot{err: err}
	}
	return snapshots[0]
}

func readTogether(ctx context.Context, client *bulk.Client, subjects ...subject) ([]snapshot, error) {
	operations := make([]v1alpha1.GetOperation, len(subjects))
	for i, subject := range subjects {
		operations[i] = subject.GetOperation
	}
	results, err := client.Get(ctx, operations...)
	if err != nil {
		return nil, err
	}
	snapshots := make([]snapshot, len(results))
	for i, result := range results {
		snapshots[i] = decodeResult(result, subjects[i])
	}
	return snapshots, nil
}

func decodeResult(result v1alpha1.Result, subject subject) snapshot {
	switch {
	case result.Status != nil:
		return snapshot{err: apierrors.FromObject(result.Status)}
	case result.Object == nil:
		return snapshot{err: errors.New("the server sent neither an object nor a status")}
	case subject.Name != "":
		object := &unstructured.Unstructured{}
		if err := object.UnmarshalJSON(result.Object.Raw); err != nil {
			return snapshot{err: fmt.Errorf("decoding the object: %w", err)}
		}
		return snapshot{objects: []*unstructured.Unstructured{object}}
	}
	var list unstructured.UnstructuredList
	if err := list.UnmarshalJSON(result.Object.Raw); err != nil {
		return snapshot{err: fmt.Errorf("decoding the list: %w", err)}
	}
	objects := make([]*unstructured.Unstructured, len(list.Items))
	for i := range list.Items {
		objects[i] = &list.Items[i]
	}
	return snapshot{objects: objects, resourceVersion: list.GetResourceVersion()}
}

// explain prints why a subject could not be read.
func (s *session) explain(subject subject, err error) {
	// A bulk get's refusal starts with an index, which means nothing to the user.
	s.console.Printf("%s: %s", subject, strings.TrimPrefix(err.Error(), "operations[0]: "))
}
