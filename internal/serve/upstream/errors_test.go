package upstream

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/testkit/fake"
)

func TestOutageIsNoAnswerOrThatOfAProxyWithNone(t *testing.T) {
	page := func(code int) error {
		return ResponseError(&http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader("<html>"))})
	}
	for _, err := range []error{fake.ErrNoAnswer, context.DeadlineExceeded, page(502), page(503), page(504), fmt.Errorf("wrapped: %w", fake.ErrUnavailable)} {
		if !IsOutage(err) {
			t.Errorf("%v is not an outage", err)
		}
	}
	for _, err := range []error{nil, fake.ErrForbidden, fake.ErrOverloaded, fake.ErrInternal, page(404)} {
		if IsOutage(err) {
			t.Errorf("%v is an outage", err)
		}
	}
}

func TestUnavailableNeverAsksTheClientToWait(t *testing.T) {
	withDelay := apierrors.NewServiceUnavailable("later")
	withDelay.ErrStatus.Details = fake.ErrOverloaded.ErrStatus.Details
	for _, cause := range []error{fake.ErrNoAnswer, fake.ErrOverloaded, fake.ErrForbidden, fake.ErrUnavailable, withDelay} {
		err := Unavailable(cause)
		if _, waits := apierrors.SuggestsClientDelay(err); waits || !apierrors.IsServiceUnavailable(err) || !strings.Contains(err.Error(), cause.Error()) {
			t.Errorf("%v became %#v", cause, err)
		}
	}
}
