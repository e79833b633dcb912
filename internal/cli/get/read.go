package get

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/bulk"
)

// maxSeparateReads bounds the requests in flight when queries are read one by one.
const maxSeparateReads = 8

// A queryResult has the objects that a query selected, or the reason why they could not be read.
type queryResult struct {
	objects         []object
	resourceVersion string // of a list; empty for a named object
	err             error
}

// readAll returns a result for each query, from one bulk request if it can. An error that
// concerns only one query is in that query's result.
func readAll(ctx context.Context, client *bulk.Client, queries []query) ([]queryResult, error) {
	results, err := readTogether(ctx, client, queries...)
	if !apierrors.IsForbidden(err) && !apierrors.IsBadRequest(err) {
		return results, err
	}
	if len(queries) == 1 {
		return []queryResult{{err: err}}, nil
	}

	// The server refuses the whole request if one operation is forbidden or malformed. Read each
	// query alone, to get those that are allowed.
	results = make([]queryResult, len(queries))
	var group errgroup.Group
	group.SetLimit(maxSeparateReads)
	for i, query := range queries {
		group.Go(func() error {
			results[i] = read(ctx, client, query)
			return ctx.Err()
		})
	}
	return results, group.Wait()
}

func read(ctx context.Context, client *bulk.Client, query query) queryResult {
	results, err := readTogether(ctx, client, query)
	if err != nil {
		return queryResult{err: err}
	}
	return results[0]
}

func readTogether(ctx context.Context, client *bulk.Client, queries ...query) ([]queryResult, error) {
	operations := make([]v1alpha1.GetOperation, len(queries))
	for i, query := range queries {
		operations[i] = query.GetOperation
	}
	answers, err := client.Get(ctx, operations...)
	if err != nil {
		return nil, err
	}
	results := make([]queryResult, len(answers))
	for i, answer := range answers {
		results[i] = decodeResult(answer, queries[i])
	}
	return results, nil
}

func decodeResult(result v1alpha1.Result, query query) queryResult {
	switch {
	case result.Status != nil:
		return queryResult{err: apierrors.FromObject(result.Status)}
	case result.Object == nil:
		return queryResult{err: errors.New("the server sent neither an object nor a status")}
	}
	answer := &unstructured.Unstructured{}
	if err := utiljson.Unmarshal(result.Object.Raw, &answer.Object); err != nil {
		return queryResult{err: fmt.Errorf("decoding the answer: %w", err)}
	}
	read := queryResult{resourceVersion: answer.GetResourceVersion()}
	if query.Name != "" {
		read.resourceVersion = ""
	}
	if query.Name != "" || answer.GetKind() == "Table" && !answer.IsList() {
		read.objects, read.err = (&decoder{kind: query.kind}).objectsIn(answer)
		return read
	}
	list, err := answer.ToList()
	if err != nil {
		return queryResult{err: fmt.Errorf("decoding the list: %w", err)}
	}
	for i := range list.Items {
		list.Items[i].SetGroupVersionKind(query.kind) // which the items of a built-in list leave out
		read.objects = append(read.objects, object{Unstructured: &list.Items[i]})
	}
	return read
}

// reportFailure prints why a query could not be read.
func (c *command) reportFailure(query query, err error) {
	// A bulk get's refusal starts with an index, which means nothing to the user.
	c.console.Printf("%s: %s", query, strings.TrimPrefix(err.Error(), "operations[0]: "))
}
