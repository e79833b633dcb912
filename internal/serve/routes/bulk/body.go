package bulk

import (
	"fmt"
	"mime"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
)

const maxOperations = 10_000

// readBody returns the body of a bulk get and how many operations it has. They are counted
// before they are decoded, as a few bytes of JSON can stand for far more of Go.
func readBody(w *routes.Response, r *reads.Request) (body []byte, operations int, err error) {
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "" && mediaType != runtime.ContentTypeJSON {
		return nil, 0, negotiation.NewUnsupportedMediaTypeError([]string{runtime.ContentTypeJSON})
	}
	if err := routes.TakeMemory(r); err != nil {
		return nil, 0, err
	}
	if body, err = w.ReadBody(r); err != nil {
		return nil, 0, err
	}

	for _, value := range gjson.ParseBytes(body).ForEach { // a key may come twice
		if value.IsArray() {
			operations += int(value.Get("#").Int())
		}
	}
	if operations > maxOperations {
		return nil, 0, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("%d operations are over kubefan's limit of %d", operations, maxOperations))
	}
	return body, operations, nil
}

func decodeOperations(body []byte) ([]v1alpha1.GetOperation, error) {
	var bulk v1alpha1.BulkGetOperation
	if err := frames.UnmarshalStrict(body, &bulk); err != nil {
		return nil, malformed(err)
	}
	if bulk.APIVersion != v1alpha1.APIVersion || bulk.Kind != v1alpha1.BulkGetOperationKind {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the body must have the apiVersion %s and the kind %s", v1alpha1.APIVersion, v1alpha1.BulkGetOperationKind))
	}
	return bulk.Operations, nil
}

func malformed(err error) error {
	return apierrors.NewBadRequest(fmt.Sprintf("the body is not a BulkGetOperation: %v", err))
}
