package cache_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubefan/kubefan/cache"
)

// It is not parallel, since it restarts the cluster.
func TestReadReflectsAWriteAfterEtcdIsRestored(t *testing.T) {
	o := startOperator(t)
	scope := o.scope("all")
	o.watch(scope, &corev1.Secret{}, cache.Filter{})
	c := scope.GetClient()
	must(t, c.Create(o.ctx(), secret(o.namespace, "kept", "")))
	backup, err := cluster.BackUpEtcd(o.ctx())
	must(t, err)
	// These are more than a starting server makes, so the next write gets a revision that the cache has seen.
	for i := range 100 {
		must(t, put(o.ctx(), c, secret(o.namespace, "lost", fmt.Sprint("n=", i))))
	}
	o.wantList(c, "kept lost")

	must(t, cluster.RestoreEtcd(o.ctx(), backup))
	must(t, c.Create(o.ctx(), secret(o.namespace, "new", "")))

	must(t, c.Get(o.ctx(), o.key("new"), &corev1.Secret{}))
	o.wantList(c, "kept new")
}
