package bulk_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	ctrlconfig "sigs.k8s.io/controller-runtime/pkg/client/config"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/bulk"
)

func ExampleMultiplex() {
	config := bulk.Multiplex(ctrlconfig.GetConfigOrDie())

	// From here on it is plain client-go. Both informers watch on one socket.
	factory := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(config), 0)
	namespaces := factory.Core().V1().Namespaces().Lister()
	roles := factory.Rbac().V1().ClusterRoles().Lister()

	stop := make(chan struct{})
	factory.Start(stop)
	defer factory.Shutdown()
	defer close(stop)
	factory.WaitForCacheSync(stop)

	if namespace, err := namespaces.Get("kube-system"); err == nil {
		fmt.Println(namespace.Name, "is", namespace.Status.Phase)
	}
	if role, err := roles.Get("cluster-admin"); err == nil {
		fmt.Println(role.Name, "may", role.Rules[0].Verbs)
	}
	// Output:
	// kube-system is Active
	// cluster-admin may [*]
}

func ExampleClient_Get() {
	client, err := bulk.New(ctrlconfig.GetConfigOrDie())
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	namespaces := metav1.GroupVersionResource{Version: "v1", Resource: "namespaces"}
	roles := metav1.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "clusterroles"}
	results, err := client.Get(context.Background(),
		v1alpha1.GetOperation{Resource: namespaces, Name: "kube-system"},
		v1alpha1.GetOperation{Resource: roles, Name: "cluster-admin"},
		v1alpha1.GetOperation{Resource: namespaces, Name: "atlantis"},
	)
	if err != nil {
		log.Panic(err)
	}

	for _, result := range results {
		if result.Status != nil {
			fmt.Println(result.Status.Message)
			continue
		}
		var object metav1.PartialObjectMetadata
		if err := json.Unmarshal(result.Object.Raw, &object); err != nil {
			log.Panic(err)
		}
		fmt.Println(object.Kind, object.Name)
	}
	// Output:
	// Namespace kube-system
	// ClusterRole cluster-admin
	// namespaces "atlantis" not found
}

func ExampleClient_Watch() {
	client, err := bulk.New(ctrlconfig.GetConfigOrDie())
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	w, err := client.Watch(context.Background(), v1alpha1.GetOperation{
		Resource: metav1.GroupVersionResource{Version: "v1", Resource: "namespaces"},
		Name:     "kube-system",
	})
	if err != nil {
		log.Panic(err)
	}
	defer w.Stop()

	for event := range w.ResultChan() {
		if event.Type == watch.Error {
			// If apierrors.IsResourceExpired says so, forget what you know and watch again.
			log.Panic(apierrors.FromObject(event.Object))
		}
		object := event.Object.(*unstructured.Unstructured)
		fmt.Println(event.Type, object.GetName())
		if object.GetName() == "kube-system" {
			break
		}
	}
	// Output: ADDED kube-system
}
