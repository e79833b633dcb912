package authority

import (
	"context"
	"sync"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

// An object is one that a Keeper reads or writes.
type object struct {
	resource        schema.GroupVersionResource
	namespace, name string
}

func (k *Keeper) objects() []object {
	core := func(resource, name string) object {
		return object{corev1.SchemeGroupVersion.WithResource(resource), k.service.Namespace, name}
	}
	all := []object{core("secrets", k.options.Secret), core("services", k.service.Name), core("configmaps", k.service.Name)}
	if k.options.NodeService != "" {
		all = append(all, core("secrets", k.nodeSecret()))
	}
	if name := k.options.APIService; name != "" {
		all = append(all, object{resource: catalog.APIServices, name: name})
	}
	if name := k.options.WebhookConfiguration; name != "" {
		all = append(all, object{resource: admissionregistrationv1.SchemeGroupVersion.WithResource("mutatingwebhookconfigurations"), name: name})
	}
	return all
}

// watch signals each change to an object until ctx ends. It selects by name, as RBAC requires of
// an account that may read only that one.
func (k *Keeper) watch(ctx context.Context, o object, changed wakeup.Signal) {
	byName := func(options *metav1.ListOptions) {
		options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, o.name).String()
	}
	informer := dynamicinformer.NewFilteredDynamicInformer(k.dynamic, o.resource, o.namespace, 0, nil, byName).Informer()
	signal := func(any) { changed.Raise() }
	// This fails only once the informer has stopped.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: signal, DeleteFunc: signal, UpdateFunc: func(_, object any) { signal(object) }})
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	changed.Raise() // no event tells of an object that was deleted before the first list
	running.Wait()
}
