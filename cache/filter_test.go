package cache_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/cache"
)

var redOrRound = cache.Where(client.HasLabels{"red"}).Or(client.HasLabels{"round"})

func TestServerAppliesEachAlternative(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	o.put("both", "red=1,round=1")
	o.put("neither", "")
	_, events := o.watch(o.scope("s"), &corev1.Secret{}, redOrRound)
	events.want("list both red=1,round=1")
	o.wantInformers("typed Secret [namespace NS; labels red] for s", "typed Secret [namespace NS; labels round] for s")
	o.wantOpenWatches("labelSelector=r", 2)

	o.put("both", "red=2,round=2")
	o.put("both", "round=3")
	o.put("both", "")
	events.want("update both red=2,round=2", "update both round=3", "delete both")
}

func TestMoveBetweenAlternativesIsAnUpdateWhicheverIsSlower(t *testing.T) {
	t.Parallel()
	for _, slower := range []string{"red", "round"} {
		o := startOperator(t)
		scope := o.scope("s")
		o.put("mover", "red=1")
		_, events := o.watch(scope, &corev1.Secret{}, redOrRound)
		events.want("list mover red=1")

		release := o.proxy.stall("labelSelector=" + slower)
		o.put("mover", "round=1")
		if slower == "round" {
			// Once the marker is reported deleted, the cache has also asked the server why mover left red.
			o.put("marker", "red=1")
			o.remove("marker")
			events.want("add marker red=1", "delete marker")
			o.fromMemory(func() { must(t, scope.GetClient().Get(o.ctx(), o.key("mover"), &corev1.Secret{})) })
			release()
		}
		events.want("update mover round=1")
		release()
		o.put("last", "red=1")
		events.want("add last red=1")
	}
}

func TestMoveThereAndBackIsNoDeletion(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	o.put("mover", "red=1")
	_, events := o.watch(o.scope("s"), &corev1.Secret{}, redOrRound)
	events.want("list mover red=1")

	release := o.proxy.stall("labelSelector=round")
	o.put("mover", "round=1")
	o.put("mover", "red=2")
	events.want("update mover red=2")
	release()
	o.put("last", "round=1")
	events.want("add last round=1")
}

func TestSlowInformerDoesNotBringBackADeletedObject(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	_, events := o.watch(o.scope("s"), &corev1.Secret{}, redOrRound)

	release := o.proxy.stall("labelSelector=round")
	o.put("brief", "round=1")
	o.put("brief", "red=1")
	o.remove("brief")
	events.want("add brief red=1", "delete brief")
	release()
	o.put("last", "round=1")
	events.want("add last round=1")
}

func TestNewFilterReportsOnlyTheDifference(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	o.put("both", "red=1,round=1")
	w, events := o.watch(o.scope("s"), &corev1.Secret{}, cache.Where(client.HasLabels{"red"}))
	o.put("red", "red=1")
	o.put("round", "round=1")
	events.want("list both red=1,round=1", "add red red=1")

	must(t, w.SetFilter(cache.Where(client.HasLabels{"round"})))
	events.want("list round round=1", "delete red")
	o.wantInformers("typed Secret [namespace NS; labels round] for s")
}

func TestNewFilterBringsBackWhatTheOldOneLost(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	w, events := o.watch(o.scope("s"), &corev1.Secret{}, redOrRound)
	o.put("a", "red=1")
	o.put("a", "blue=1")
	events.want("add a red=1", "delete a")
	must(t, w.SetFilter(redOrRound.Or(client.HasLabels{"blue"})))
	events.want("list a blue=1")
}

func TestNewFilterOnALaggingInformerDropsWhatItDoesNotSelect(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	round := cache.Where(client.HasLabels{"round"})
	o.put("a", "round=1")
	o.watch(o.scope("other"), &corev1.Secret{}, round)
	w, events := o.watch(o.scope("s"), &corev1.Secret{}, red)
	release := o.proxy.stall("labelSelector=round")
	o.put("a", "")
	o.put("a", "red=1")
	events.want("add a red=1")

	must(t, w.SetFilter(round))
	release()
	events.want("delete a")
}

func TestFilterMayNameNamespacesAndFields(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	second, third := newNamespace(t, nil), newNamespace(t, nil)
	for _, namespace := range []string{o.namespace, second, third} {
		typed := secret(namespace, "typed", "")
		typed.Type = "example.com/typed"
		must(t, admin.Create(o.ctx(), typed))
		must(t, admin.Create(o.ctx(), secret(namespace, "opaque", "")))
	}
	filter := cache.Where(client.InNamespace(o.namespace), client.InNamespace(second), client.MatchingFields{"type": "example.com/typed"})
	_, events := o.watch(o.scopeWith(cache.ScopeOptions{Name: "s"}), &corev1.Secret{}, filter)
	events.want("list typed", "list typed")
	o.wantOpenWatches("/secrets?", 2)
	o.wantOpenWatches(third, 0)
}

func TestFilterThatMeansSomethingElseIsRefused(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	scope := o.scope("s")
	for want, option := range map[string]client.ListOption{
		"client.Limit": client.Limit(1),
		"a,b=c":        client.MatchingLabels{"k": "a,b=c"},
		"not a key":    client.HasLabels{"not a key"},
	} {
		if _, err := scope.Watch(&corev1.Secret{}, cache.Where(option)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a watch with %v: %v; want an error that names %q", option, err, want)
		}
	}

	_, err := scope.Watch(&corev1.Secret{}, cache.Where(client.MatchingFields{"data.key": "x"}))
	must(t, err)
	err = scope.GetClient().Get(o.ctx(), o.key("any"), &corev1.Secret{})
	if !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), "data.key") {
		t.Errorf("a read with a field that the server lacks: %v", err)
	}
}
