package cache_test

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubefan/kubefan/cache"
)

// define installs the kind Widget, in a group of the operator's own.
func (o *operator) define(plural string) *apiextensionsv1.CustomResourceDefinition {
	o.t.Helper()
	object := func(name string, property apiextensionsv1.JSONSchemaProps) apiextensionsv1.JSONSchemaProps {
		return apiextensionsv1.JSONSchemaProps{Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{name: property}}
	}
	group := o.widget("", "").GroupVersionKind().Group
	crd := &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: plural, Kind: "Widget"},
			Scope: apiextensionsv1.NamespaceScoped,
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true,
				Schema:           &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: new(object("spec", object("color", apiextensionsv1.JSONSchemaProps{Type: "string"})))},
				SelectableFields: []apiextensionsv1.SelectableField{{JSONPath: ".spec.color"}},
			}},
		},
	}
	eventually(o.t, func() error { return admin.Create(o.ctx(), crd) })
	return crd
}

func (o *operator) widget(name, color string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": o.namespace + ".example.com/v1",
		"kind":       "Widget",
		"metadata":   map[string]any{"namespace": o.namespace, "name": name},
		"spec":       map[string]any{"color": color},
	}}
}

func (o *operator) createWidget(plural, name, color string) {
	o.t.Helper()
	widget := o.widget(name, color)
	widgets := dynamic.NewForConfigOrDie(cluster.Admin()).Resource(widget.GroupVersionKind().GroupVersion().WithResource(plural))
	eventually(o.t, func() error {
		_, err := widgets.Namespace(o.namespace).Create(o.ctx(), widget, metav1.CreateOptions{})
		return err
	})
}

func TestWatchWaitsForItsDefinitionAndOutlivesIt(t *testing.T) {
	t.Parallel()
	for name, setups := range map[string][]setup{"may watch definitions": nil, "may not": {unprivileged}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := startOperator(t, setups...)
			o.grant(o.namespace, "*")
			scope := o.scope("s")
			_, events := o.watch(scope, o.widget("", ""), cache.Filter{})
			absent := func() error {
				err := scope.GetCache().Get(o.ctx(), o.key("a"), o.widget("", ""))
				return same("no match", []bool{meta.IsNoMatchError(err)}, []bool{true})
			}
			must(t, absent())

			first := o.define("widgets")
			o.createWidget("widgets", "a", "red")
			events.wantHeld(1)
			must(t, scope.GetCache().Get(o.ctx(), o.key("a"), o.widget("", "")))
			must(t, admin.Delete(o.ctx(), first))
			events.wantHeld(0)
			eventually(t, absent)
			o.wantInformers("unstructured Widget [namespace NS] for s")
			if status := cache.Informers(o.GetCache())[0]; !meta.IsNoMatchError(status.Err) || status.Synced {
				t.Errorf("the waiting watch is %+v", status)
			}

			// The second loses the kind to the first, and is served when that goes.
			first = o.define("widgets")
			o.createWidget("widgets", "b", "red")
			events.wantHeld(1)
			o.define("gadgets")
			must(t, admin.Delete(o.ctx(), first))
			o.createWidget("gadgets", "c", "red")
			o.createWidget("gadgets", "d", "red")
			events.wantHeld(2)
		})
	}
}

func (r *recorder) wantHeld(n int) {
	r.t.Helper()
	eventually(r.t, func() error {
		held, err := r.held()
		must(r.t, err)
		return same("objects", []int{len(held)}, []int{n})
	})
}

func TestReadOfAnAbsentKindLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	if err := o.GetCache().Get(o.ctx(), o.key("a"), o.widget("", "")); !meta.IsNoMatchError(err) {
		t.Errorf("got %v, want no match", err)
	}
	o.define("widgets")
	o.createWidget("widgets", "a", "red")
	o.wantInformers()
}

func TestSelectableFieldOfADefinitionIsShared(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	o.define("widgets")
	o.createWidget("widgets", "a", "blue")
	o.watch(o.scope("wide"), o.widget("", ""), cache.Filter{})
	_, events := o.watch(o.scope("narrow"), o.widget("", ""), cache.Where(client.MatchingFields{"spec.color": "red"}))
	o.wantInformers("unstructured Widget [namespace NS] for narrow,wide")
	o.createWidget("widgets", "b", "blue")
	o.createWidget("widgets", "c", "red")
	events.want("add c")
}

func TestNewDefinitionReconcilesThoseWhoMayWantIt(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	o.put("a", "")
	scope, seen := o.scope("s"), make(reconciler)
	must(t, cache.ControllerManagedBy(scope).For(&corev1.Secret{}).Owns(o.widget("", "")).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			_, err := scope.GetClient().IsObjectNamespaced(o.widget("", ""))
			request.Name = fmt.Sprint("served=", err == nil)
			return seen.Reconcile(ctx, request)
		})))
	seen.want(o, "served=false")
	o.define("widgets")
	seen.want(o, "served=true")
}
