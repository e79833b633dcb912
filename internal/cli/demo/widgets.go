package demo

import (
	"context"
	_ "embed"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

const widgetCount = 12

var (
	//go:embed widgets.yaml
	widgetDefinition []byte

	widgetResource = schema.GroupVersionResource{Group: "demo.kubefan.io", Version: "v1", Resource: "widgets"}
	colors         = []string{"red", "green", "blue"}
)

func (c *cluster) seedWidgets(ctx context.Context) error {
	definitions := c.dynamic.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"))
	_, err := definitions.Patch(ctx, widgetResource.GroupResource().String(), types.ApplyYAMLPatchType, widgetDefinition, applyOptions.ToPatchOptions())
	if err != nil {
		return err
	}
	var group errgroup.Group
	for widget := range widgetCount {
		group.Go(func() error {
			return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, readyTimeout, true, func(ctx context.Context) (bool, error) {
				err := c.applyWidget(ctx, widget, colors[widget%len(colors)])
				if apierrors.IsNotFound(err) { // the definition is not established yet
					return false, nil
				}
				return true, err
			})
		})
	}
	return group.Wait()
}

func (c *cluster) applyWidget(ctx context.Context, widget int, color string) error {
	object := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"color": color}}}
	object.SetGroupVersionKind(widgetResource.GroupVersion().WithKind("Widget"))
	object.SetName("widget-" + strconv.Itoa(widget+1))
	_, err := c.dynamic.Resource(widgetResource).Namespace(namespace).Apply(ctx, object.GetName(), object, applyOptions)
	return err
}
