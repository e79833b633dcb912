package bulk

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/bulkclient"
	"github.com/kubefan/kubefan/internal/kube/viewpath"
)

// prepare returns a copy of op to send, or why it stands for no plain request.
func (c *Client) prepare(op v1alpha1.GetOperation) (v1alpha1.GetOperation, *apierrors.StatusError) {
	if op.Resource.Version == "" || op.Resource.Resource == "" {
		return op, apierrors.NewBadRequest("resource.version and resource.resource are required")
	}
	for _, part := range [...]struct{ field, value string }{
		{"resource.group", op.Resource.Group}, {"resource.version", op.Resource.Version}, {"resource.resource", op.Resource.Resource},
		{"namespace", op.Namespace}, {"name", op.Name}, {"node", op.Node},
	} {
		if problems := rest.IsValidPathSegmentName(part.value); len(problems) > 0 {
			return op, apierrors.NewBadRequest(fmt.Sprintf("%s %q %s", part.field, part.value, strings.Join(problems, " and ")))
		}
	}
	if op.Node != "" && op.View != "" {
		return op, apierrors.NewBadRequest("an operation takes node or view, and not both")
	} else if view := cmp.Or(op.View, c.view); op.Node == "" && view != "" {
		if _, err := viewpath.Parse(view); err != nil {
			return op, apierrors.NewBadRequest(err.Error())
		}
		bulkclient.SetView(&op, view)
	}
	op.Options = *op.Options.DeepCopy()
	op.Options.Watch = false
	return op, nil
}

// plainRequest returns the request that a prepared operation stands for.
func (c *Client) plainRequest(op *v1alpha1.GetOperation) *rest.Request {
	root := path.Join("apis", op.Resource.Group)
	if op.Resource.Group == "" {
		root = "api"
	}
	if op.Node != "" {
		root = path.Join(viewpath.Root(viewpath.Node+op.Node), root)
	} else if op.View != "" {
		root = path.Join(viewpath.Root(op.View), root)
	}
	collection := op.Resource.Resource
	if op.Namespace != "" {
		collection = path.Join("namespaces", op.Namespace, collection)
	}
	options := op.Options
	if op.Name != "" {
		options = metav1.ListOptions{ResourceVersion: options.ResourceVersion}
	}
	return c.rest.Get().AbsPath(root, op.Resource.Version, collection, op.Name).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}
