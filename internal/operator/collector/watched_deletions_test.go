package collector

import (
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

var (
	sites = &catalog.Resource{
		GroupVersionResource: schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "sites"},
		Origin:               catalog.Custom, Kind: "Site", Namespaced: true,
	}
	site          = &metav1.ObjectMeta{Namespace: "shop", Name: "main", UID: "1"}
	siteReference = metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Site", Name: "main", UID: "1"}
	siteDependent = &ownership.Object{Key: ownership.Key{Resource: sites, UID: "2"}, Namespace: "shop", Owners: []metav1.OwnerReference{siteReference}}
)

func TestWatchedDeletionCountsOnlyForAValidReference(t *testing.T) {
	var deletions watchedDeletions
	deletions.record(sites, site)
	if deletions.find(siteDependent, siteReference) != sites {
		t.Error("the deletion does not count for a valid reference")
	}
	if deletions.find(&ownership.Object{}, siteReference) != nil {
		t.Error("the deletion counts for a cluster-scoped dependent")
	}
	for _, ref := range []metav1.OwnerReference{
		{APIVersion: "example.com/v1", Kind: "Site", Name: "main", UID: "other"},
		{APIVersion: "example.com/v1", Kind: "Site", Name: "other", UID: "1"},
		{APIVersion: "example.com/v1", Kind: "Other", Name: "main", UID: "1"},
		{APIVersion: "other.com/v1", Kind: "Site", Name: "main", UID: "1"},
	} {
		if deletions.find(siteDependent, ref) != nil {
			t.Errorf("the deletion counts for %v", ref)
		}
	}
}

func TestOwnerThatWasOnlyDroppedOrIsBackDoesNotCountAsDeleted(t *testing.T) {
	ob := &observer{graph: ownership.NewGraph(), listener: listener{changed: func(metav1.Object, bool) {}, affected: func(...ownership.Key) {}}}
	ob.graph.Track(sites)
	expect := func(after string, want bool) {
		t.Helper()
		if got := ob.deletions.find(siteDependent, siteReference) != nil; got != want {
			t.Errorf("after %s the owner counts as deleted: %t, want %t", after, got, want)
		}
	}
	ob.remove(sites, toolscache.DeletedFinalStateUnknown{Obj: site})
	expect("the informer dropped it", false)
	ob.remove(sites, site)
	expect("a delete event", true)
	ob.set(sites, site)
	expect("it came back", false)
}

func TestWatchedDeletionIsKeptWhileItMayBeNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var deletions watchedDeletions
		graph := ownership.NewGraph()
		graph.Track(sites)
		kept := func() bool {
			deletions.prune(graph)
			return deletions.find(siteDependent, siteReference) != nil
		}
		deletions.record(sites, site)
		if !kept() {
			t.Fatal("dropped before a dependent could be seen")
		}
		graph.Set(siteDependent)
		time.Sleep(2 * watchedDeletionLifetime)
		if !kept() {
			t.Fatal("dropped while it has a dependent")
		}
		graph.Remove(siteDependent.Key)
		if kept() {
			t.Error("kept after its last dependent has gone")
		}
	})
}
