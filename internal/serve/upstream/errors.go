package upstream

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// maxStatusSize bounds the body of a failed request, in bytes.
const maxStatusSize = 256 << 10

// ResponseError returns the status of a failed request, and closes its body.
func ResponseError(resp *http.Response) error {
	defer func() { _ = resp.Body.Close() }()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxStatusSize))
	return StatusError(body, resp.StatusCode)
}

// StatusError returns the error that body reports, or else one with this code.
func StatusError(body []byte, code int) error {
	var status metav1.Status
	if runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, &status) == nil && status.Code != 0 {
		return &apierrors.StatusError{ErrStatus: status}
	}
	message := fmt.Sprintf("the upstream answered %d %s", code, http.StatusText(code))
	return apierrors.NewGenericServerResponse(code, http.MethodGet, schema.GroupResource{}, "", message, 0, false)
}

// Unavailable returns the answer to a request that needs the upstream while it
// is away. It has no Retry-After, on which client-go would wait instead of falling
// back to a stale read.
func Unavailable(cause error) error {
	if status, ok := errors.AsType[*apierrors.StatusError](cause); ok && apierrors.IsServiceUnavailable(status) && status.ErrStatus.Details == nil {
		return status
	}
	return apierrors.NewServiceUnavailable(fmt.Sprintf("kubefan cannot get an answer from its upstream: %v", cause))
}

// IsOutage reports whether a request failed because it never reached a working server: it
// got no answer, or that of a proxy or gateway which has none.
func IsOutage(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return err != nil
	}
	code := status.Status().Code
	return code == http.StatusBadGateway || code == http.StatusServiceUnavailable || code == http.StatusGatewayTimeout
}
