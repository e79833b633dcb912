package node

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/api/node/v1alpha1"
	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/apidocs"
	"github.com/kubefan/kubefan/internal/serve/view"
)

// A resource is one that a node API may serve.
type resource struct {
	version schema.GroupVersion
	apidocs.Resource
}

func (r resource) name() schema.GroupVersionResource { return r.version.WithResource(r.Name) }

const namespaced, clusterScoped = true, false

func readOnly[Object, List any](version schema.GroupVersion, name string, namespaced bool, shortNames ...string) resource {
	object := reflect.TypeFor[Object]()
	r := resource{version, apidocs.Resource{Object: object, List: reflect.TypeFor[List](), APIResource: metav1.APIResource{
		Name: name, SingularName: strings.ToLower(object.Name()), Kind: object.Name(),
		Namespaced: namespaced, ShortNames: shortNames, Verbs: []string{"get", "list", "watch"},
	}}}
	if r.name().GroupResource() == view.Pods {
		r.Categories = []string{"all"}
	}
	return r
}

var (
	core = corev1.SchemeGroupVersion

	inView = []resource{
		readOnly[corev1.Pod, corev1.PodList](core, "pods", namespaced, "po"),
		readOnly[corev1.Node, corev1.NodeList](core, "nodes", clusterScoped, "no"),
		readOnly[corev1.Secret, corev1.SecretList](core, "secrets", namespaced),
		readOnly[corev1.ConfigMap, corev1.ConfigMapList](core, "configmaps", namespaced, "cm"),
		readOnly[corev1.ServiceAccount, corev1.ServiceAccountList](core, "serviceaccounts", namespaced, "sa"),
		readOnly[corev1.PersistentVolumeClaim, corev1.PersistentVolumeClaimList](core, "persistentvolumeclaims", namespaced, "pvc"),
		readOnly[corev1.PersistentVolume, corev1.PersistentVolumeList](core, "persistentvolumes", clusterScoped, "pv"),
		readOnly[resourcev1.ResourceClaim, resourcev1.ResourceClaimList](resourcev1.SchemeGroupVersion, "resourceclaims", namespaced),
	}

	logs  = resource{core, apidocs.Resource{APIResource: metav1.APIResource{Name: "pods/log", Kind: "Pod", Namespaced: true, Verbs: []string{"get"}}}}
	stats = resource{schema.GroupVersion{Group: v1alpha1.GroupName, Version: v1alpha1.Version}, apidocs.Resource{
		APIResource: metav1.APIResource{Name: v1alpha1.StatsResource, SingularName: v1alpha1.StatsResource, Kind: v1alpha1.StatsKind, Verbs: []string{"get", "list"}},
		Object:      reflect.TypeFor[v1alpha1.Stats](), List: reflect.TypeFor[v1alpha1.StatsList](),
	}}

	ownTypes = map[reflect.Type]apidocs.Type{
		reflect.TypeFor[v1alpha1.Stats](): {
			Description: "Stats is the kubelet's summary of what a node and its pods use. It has the node's name, and is fetched for each request.",
			Fields:      map[string]string{"metadata": "Standard object's metadata."},
		},
		reflect.TypeFor[v1alpha1.StatsList](): {
			Description: "StatsList holds the Stats of the one node.",
			Fields:      map[string]string{"metadata": "Standard list metadata.", "items": "Items has one entry, unless a selector leaves it out."},
		},
	}
)

func checkResources(flag string, names []string) error {
	var known []string
	for _, r := range inView {
		known = append(known, r.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%s takes %s, not %q", flag, strings.Join(known, ", "), name)
		}
	}
	return nil
}

// newCatalog returns the resources that can be had from a gateway, or from kube-apiserver.
// If only names any, the referenced resources that it does not name are left out.
func newCatalog(gateway bool, only []string) (*catalog.Catalog, []*catalog.Resource) {
	lists := map[schema.GroupVersion][]metav1.APIResource{}
	for _, r := range inView {
		wanted := len(only) == 0 || slices.Contains(only, r.Name)
		if _, referenced := view.Referenced[r.name().GroupResource()]; gateway && wanted || !referenced {
			lists[r.version] = append(lists[r.version], r.APIResource)
		}
	}
	fixed := catalog.Fixed(lists)
	var held []*catalog.Resource
	for _, r := range inView {
		if found := fixed.Lookup(r.name()); found != nil {
			held = append(held, found)
		}
	}
	return fixed, held
}
