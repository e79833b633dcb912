package bulk

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

const (
	// plainGetsAtOnce bounds the requests to a server with no bulk API.
	plainGetsAtOnce = 8
	// blamePrefix starts the message of a refusal that one operation caused.
	blamePrefix = "operations["
)

// Get returns a result for each operation, in order: the object or list in JSON, or
// the Status of its failure, such as that it does not exist. The results are not one
// snapshot.
//
// If any operation is forbidden or malformed, there are no results, and the error
// names its index. A server with no bulk API is sent one request for each operation,
// under the config's rate limit.
func (c *Client) Get(ctx context.Context, operations ...v1alpha1.GetOperation) ([]v1alpha1.Result, error) {
	ctx, finish, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer finish()
	if len(operations) == 0 {
		return nil, nil
	}
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}

	prepared := make([]v1alpha1.GetOperation, len(operations))
	for i, op := range operations {
		var malformed *apierrors.StatusError
		if prepared[i], malformed = c.prepare(op); malformed != nil {
			return nil, blame(i, malformed.ErrStatus)
		}
	}
	results, err := c.getTogether(ctx, prepared)
	if lacksBulkAPI(err) {
		return c.getApart(ctx, prepared)
	}
	return results, err
}

func (c *Client) getTogether(ctx context.Context, operations []v1alpha1.GetOperation) ([]v1alpha1.Result, error) {
	body, err := json.Marshal(v1alpha1.BulkGetOperation{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.BulkGetOperationKind},
		Operations: operations,
	})
	if err != nil {
		return nil, err
	}
	response := c.rest.Post().AbsPath(v1alpha1.Path).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx)
	if body, err = response.Raw(); err != nil {
		return nil, response.Error()
	}
	var answer v1alpha1.BulkGetResult
	if err := json.Unmarshal(body, &answer); err != nil {
		return nil, fmt.Errorf("reading the answer to a bulk get: %w", err)
	}
	if len(answer.Results) != len(operations) {
		return nil, fmt.Errorf("a bulk get of %d operations was answered with %d results", len(operations), len(answer.Results))
	}
	return answer.Results, nil
}

// lacksBulkAPI reports whether err is about the endpoint itself. kube-apiserver
// authorizes before it routes, so it tells most callers 403 rather than 404. A
// read-only server, such as kubefan node, says 405.
func lacksBulkAPI(err error) bool {
	refused := apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)
	return refused && !strings.HasPrefix(err.Error(), blamePrefix)
}

func (c *Client) getApart(ctx context.Context, operations []v1alpha1.GetOperation) ([]v1alpha1.Result, error) {
	results := make([]v1alpha1.Result, len(operations))
	errs := make([]error, len(operations))
	// A failure cancels nothing, so that the one reported is the first in order.
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(plainGetsAtOnce)
	for i := 0; i < len(operations) && failed.Err() == nil; i++ {
		group.Go(func() error {
			results[i], errs[i] = c.getOne(ctx, i, &operations[i])
			return errs[i]
		})
	}
	if group.Wait() != nil {
		return nil, cmp.Or(errs...)
	}
	return results, nil
}

func (c *Client) getOne(ctx context.Context, index int, op *v1alpha1.GetOperation) (v1alpha1.Result, error) {
	response := c.plainRequest(op).Do(ctx)
	body, err := response.Raw()
	if err == nil {
		return v1alpha1.Result{Object: &runtime.RawExtension{Raw: body}}, nil
	}
	failure, answered := errors.AsType[*apierrors.StatusError](response.Error())
	switch {
	case !answered || apierrors.IsUnauthorized(failure):
		return v1alpha1.Result{}, response.Error()
	case apierrors.IsForbidden(failure):
		return v1alpha1.Result{}, blame(index, failure.ErrStatus)
	default:
		return v1alpha1.Result{Status: &failure.ErrStatus}, nil
	}
}

// blame returns the refusal of a whole Get because of one operation.
func blame(index int, status metav1.Status) error {
	status.Message = fmt.Sprintf("%s%d]: %s", blamePrefix, index, status.Message)
	return &apierrors.StatusError{ErrStatus: status}
}
