package gc_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/kubefan/kubefan/gc"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// This example tests owner references under envtest, which by itself never collects garbage.
func Example() {
	ctx := context.Background()
	environment := &envtest.Environment{}
	config, err := environment.Start()
	check(err)
	defer func() { check(environment.Stop()) }()

	collector, err := gc.Start(ctx, config, gc.Options{})
	check(err)
	defer collector.Stop()

	c, err := client.New(config, client.Options{})
	check(err)
	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "owner"}}
	check(c.Create(ctx, owner))
	dependent := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "dependent"}}
	check(controllerutil.SetControllerReference(owner, dependent, c.Scheme()))
	check(c.Create(ctx, dependent))

	check(c.Delete(ctx, owner))
	check(collector.Settled(ctx))

	fmt.Println(c.Get(ctx, client.ObjectKeyFromObject(dependent), dependent))
	// Output: secrets "dependent" not found
}
