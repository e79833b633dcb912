package bulk_test

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/bulk"
)

var configMaps = metav1.GroupVersionResource{Version: "v1", Resource: "configmaps"}

// closed is what describe returns for a watch that has ended.
const closed = "closed"

// describe waits for the next event, and returns it as "ADDED a 5", "BOOKMARK 7", "BOOKMARK 7
// marker" or "ERROR 410".
func describe(w watch.Interface) string {
	select {
	case event, open := <-w.ResultChan():
		if !open {
			return closed
		}
		if status, ok := event.Object.(*metav1.Status); ok {
			return fmt.Sprint(event.Type, " ", status.Code)
		}
		object, err := meta.Accessor(event.Object)
		switch {
		case err != nil:
			return err.Error()
		case event.Type != watch.Bookmark:
			return fmt.Sprint(event.Type, " ", object.GetName(), " ", object.GetResourceVersion())
		case object.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true":
			return fmt.Sprint(event.Type, " ", object.GetResourceVersion(), " marker")
		default:
			return fmt.Sprint(event.Type, " ", object.GetResourceVersion())
		}
	case <-time.After(patience):
		return "nothing"
	}
}

func expect(t *testing.T, w watch.Interface, events ...string) {
	t.Helper()
	for _, want := range events {
		if got := describe(w); got != want {
			t.Fatalf("the watch gave %q, want %q", got, want)
		}
	}
}

func newClient(t *testing.T, config *rest.Config) *bulk.Client {
	t.Helper()
	client, err := bulk.New(config)
	must(t, err)
	t.Cleanup(func() { must(t, client.Close()) })
	return client
}
