package cache_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/cache"
)

func TestScopeHasOnlyTheRightsOfItsIdentity(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"Impersonate", "Config"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			o := startOperator(t)
			o.put("a", "red=1")
			o.watch(o.scope("strong"), &corev1.Secret{}, cache.Filter{})
			options := cache.ScopeOptions{Name: "weak", Namespaces: []string{o.namespace}, Impersonate: &rest.ImpersonationConfig{UserName: o.namespace}}
			if how == "Config" {
				config, err := cluster.CertificateUser(o.namespace)
				must(t, err)
				options.Config, options.Impersonate = config, nil
			}
			weak := o.scopeWith(options)
			w, err := weak.Watch(&corev1.Secret{}, red)
			must(t, err)
			events := record(t, w.Informer())
			for what, err := range map[string]error{
				"cached read": weak.GetClient().Get(o.ctx(), o.key("a"), &corev1.Secret{}),
				"live read":   weak.GetAPIReader().Get(o.ctx(), o.key("a"), &corev1.Secret{}),
				"write":       weak.GetClient().Create(o.ctx(), secret(o.namespace, "b", "")),
			} {
				if !apierrors.IsForbidden(err) {
					t.Errorf("a %s with no grant: %v", what, err)
				}
			}
			events.want()
			o.wantList(o.GetClient(), "a", client.InNamespace(o.namespace))

			o.grant(o.namespace, "secrets")
			events.want("list a red=1")
			w.Stop() // a new watch is reviewed at once
			o.watch(weak, &corev1.Secret{}, red)
			o.wantInformers("typed Secret [namespace NS] for manager,strong,weak")
			if err := weak.GetClient().Get(o.ctx(), o.key("uncovered"), &corev1.Secret{}); !apierrors.IsForbidden(err) {
				t.Errorf("an uncovered read with no grant to get: %v", err)
			}
		})
	}
}

func TestScopeRefusesAnIdentityThatIsNotOne(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	for _, options := range []cache.ScopeOptions{
		{Name: "another server", Config: &rest.Config{Host: o.GetConfig().Host + "/views/mine"}},
		{Name: "nobody", Impersonate: &rest.ImpersonationConfig{}},
	} {
		if _, err := cache.NewScope(o.Manager, options); err == nil {
			t.Errorf("%s was accepted", options.Name)
		}
	}
}
