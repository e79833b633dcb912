package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/serve/gateway"
)

// A definition is a CRD of a cluster-scoped resource whose objects have a color and a size.
type definition struct {
	*apiextensionsv1.CustomResourceDefinition
}

func newGroup() string { return uniqueName("group") + customDomain }

func define(t *testing.T, group, plural, kind string) definition {
	t.Helper()
	return definition{create(t, &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group,
			Scope: apiextensionsv1.ClusterScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: plural, Kind: kind},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
					Type:       "object",
					Properties: map[string]apiextensionsv1.JSONSchemaProps{"color": {Type: "string"}, "size": {Type: "integer"}},
				}},
			}},
		},
	})}
}

func (d definition) path() string {
	return path.Join("/apis", d.Spec.Group, "v1", d.Spec.Names.Plural)
}

// change edits the CRD with one JSON patch operation.
func (d definition) change(t *testing.T, pointer, value string) {
	t.Helper()
	operation := fmt.Appendf(nil, `[{"op":"add","path":%q,"value":%s}]`, pointer, value)
	must(t, admin.Patch(t.Context(), d.CustomResourceDefinition, client.RawPatch(types.JSONPatchType, operation)))
}

func (d definition) awaitNameConflict(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		err := admin.Get(t.Context(), client.ObjectKey{Name: d.Name}, d.CustomResourceDefinition)
		if err == nil && !apihelpers.IsCRDConditionFalse(d.CustomResourceDefinition, apiextensionsv1.NamesAccepted) {
			return fmt.Errorf("%s has no name conflict: %v", d.Name, d.Status.Conditions)
		}
		return err
	})
}

// awaitList waits until both servers list the resource alike, with a value at a gjson path.
func (d definition) awaitList(t *testing.T, p pair, query, want string) {
	t.Helper()
	eventually(t, func() error {
		got, err := p.compare(t, listOf(d.path(), anyVersion), fromMirror)
		if err == nil && (got.status != http.StatusOK || got.body.query(query) != want) {
			return fmt.Errorf("got %s, want %s to be %q", got, query, want)
		}
		return err
	})
}

func (d definition) awaitNotServed(t *testing.T, p pair) {
	t.Helper()
	for _, f := range mirroredForms {
		p.eventuallySame(t, listOf(d.path(), anyVersion).in(f), fromUpstream, http.StatusNotFound)
		p.same(t, getOf(d.path()+"/a", anyVersion).in(f), fromUpstream).expectStatus(t, http.StatusNotFound)
		p.watch(t, watchOf(d.path(), anyVersion).in(f), fromUpstream).gateway.expectStatus(t, http.StatusNotFound)
	}
}

// populate creates the object a, and waits until both servers list it.
func (d definition) populate(t *testing.T, p pair) {
	t.Helper()
	d.awaitList(t, p, "items.#", "0")
	object := fmt.Sprintf(`{"apiVersion":"%s/v1","kind":%q,"metadata":{"name":"a"},"size":3}`, d.Spec.Group, d.Spec.Names.Kind)
	p.gateway.do(t, writeOf(http.MethodPost, d.path(), object)).expectStatus(t, http.StatusCreated)
	d.awaitList(t, p, "items.#", "1")
}

// openWatch returns the gateway's watch, once it has delivered the object a.
func (d definition) openWatch(t *testing.T, p pair) *stream {
	t.Helper()
	w := p.watch(t, watchOf(d.path(), anyVersion), fromMirror)
	w.expect(t, "ADDED a")
	return w.gateway
}

// expectToBeEnded requires a watch to stop, cleanly or with 410, after nothing but deletions.
func expectToBeEnded(t *testing.T, s *stream) {
	t.Helper()
	for {
		e, err := s.nextChange()
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil || e.kind != watch.Deleted && e.String() != "ERROR 410" {
			t.Fatalf("got %q (error: %v), want the watch to end", e, err)
		}
	}
}

func TestCustomResourceIsServedUnderItsAcceptedNames(t *testing.T) {
	t.Parallel()
	p, group := asAdmin(t), newGroup()
	rival, d := define(t, group, "rivals", "Rival"), define(t, group, "things", "Thing")
	rival.awaitList(t, p, "kind", "RivalList")
	d.awaitList(t, p, "kind", "ThingList")

	d.change(t, "/spec/names/listKind", `"RivalList"`)
	d.awaitNameConflict(t)
	d.awaitList(t, p, "kind", "ThingList")
	// A gateway that starts now has never seen a spec with the accepted name.
	d.awaitList(t, startGateway(t, gateway.Options{}).pair(t, cluster.Admin()), "kind", "ThingList")

	d.change(t, "/spec/names/listKind", `"StuffList"`)
	d.awaitList(t, p, "kind", "StuffList")
}

func TestCustomResourceIsNotServedUntilItWinsANameConflict(t *testing.T) {
	t.Parallel()
	p, group := asAdmin(t), newGroup()
	winner := define(t, group, "winners", "Thing")
	winner.awaitList(t, p, "kind", "ThingList")

	loser := define(t, group, "losers", "Thing")
	loser.awaitNameConflict(t)
	loser.awaitNotServed(t, p)

	remove(t, winner.CustomResourceDefinition)
	loser.populate(t, p)
	winner.awaitNotServed(t, p)
}

func TestChangedDefinitionRefillsItsMirror(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	d := define(t, newGroup(), "things", "Thing")
	d.populate(t, p)
	stale := d.openWatch(t, p)

	// A default changes the object with no event and no new resourceVersion.
	d.change(t, "/spec/versions/0/schema/openAPIV3Schema/properties/color/default", `"red"`)
	expectToBeEnded(t, stale)
	d.awaitList(t, p, "items.0.color", "red")

	bySize := listOf(d.path(), anyVersion, "fieldSelector=size=3")
	p.same(t, bySize, fromUpstream).expectStatus(t, http.StatusBadRequest)
	d.change(t, "/spec/versions/0/selectableFields", `[{"jsonPath":".size"}]`)
	p.eventuallySame(t, bySize, fromMirror, http.StatusOK).body.expectNames(t, "a")

	d.change(t, "/spec/versions/0/deprecated", "true")
	eventually(t, func() error {
		got, err := p.compare(t, bySize, fromMirror)
		if err == nil && got.header.Get("Warning") == "" {
			return errors.New("a deprecated version has no warning")
		}
		return err
	})

	unserved := d.openWatch(t, p)
	d.change(t, "/spec/versions/0/served", "false")
	expectToBeEnded(t, unserved)
	d.awaitNotServed(t, p)
}

func TestDeletedDefinitionEndsItsWatches(t *testing.T) {
	t.Parallel()
	p, group := asAdmin(t), newGroup()
	d := define(t, group, "things", "Thing")
	d.populate(t, p)
	w := d.openWatch(t, p)

	remove(t, d.CustomResourceDefinition)
	expectToBeEnded(t, w)
	d.awaitNotServed(t, p)

	// Nothing of the old resource shows in a new one of the same name.
	again := define(t, group, "things", "Other")
	again.awaitList(t, p, "[kind,items]", `["OtherList",[]]`)
}
