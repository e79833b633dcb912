package upstream

import (
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/testkit/fake"
)

func TestConstrainedImpersonationIsOnOnlyIfItsFilterAnswers(t *testing.T) {
	groupWithoutUser := func(r *http.Request) bool {
		return r.Header.Get("Impersonate-Group") != "" && r.Header.Get("Impersonate-User") == ""
	}
	// The two 400s are worded as in k8s.io/apiserver/pkg/endpoints/filters/impersonation.
	for _, test := range []struct {
		answer      *apierrors.StatusError
		on, unknown bool
	}{
		{answer: apierrors.NewBadRequest("requested &user.DefaultInfo{} without impersonating a user name"), on: true},
		{answer: apierrors.NewBadRequest("requested [{Group}] without impersonating a user")},
		{answer: fake.ErrForbidden},
		{answer: nil},
		{answer: fake.ErrOverloaded, unknown: true},
		{answer: fake.ErrUnavailable, unknown: true},
	} {
		withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
			server.Refuse(groupWithoutUser, test.answer)
			if on, err := c.HasConstrainedImpersonation(); on != test.on || (err != nil) != test.unknown {
				t.Errorf("after the answer %v it is %v, %v", test.answer, on, err)
			}
		})
	}
}
