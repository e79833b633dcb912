package apidocs

import (
	"net/http"
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/client-go/kubernetes/scheme"
)

// addDiscovery adds /api and /apis, each legacy and aggregated, and what is below them.
func (d *Docs) addDiscovery() {
	legacy := &metav1.APIGroupList{Groups: []metav1.APIGroup{}}
	named := aggregated.NewResourceManager("apis")
	for i, g := range d.groups {
		version := g.aggregatedVersion()
		d.handlers[g.versionPath()] = negotiated(&metav1.APIResourceList{GroupVersion: g.String(), APIResources: g.apiResources()})

		if g.Group == "" {
			core := aggregated.NewResourceManager("api")
			core.AddGroupVersion(g.Group, version)
			versions := &metav1.APIVersions{Versions: []string{g.Version}, ServerAddressByClientCIDRs: []metav1.ServerAddressByClientCIDR{}}
			d.handlers[corePath] = aggregated.WrapAggregatedDiscoveryToHandler(negotiated(versions), core, nil)
			continue
		}
		named.AddGroupVersion(g.Group, version)
		named.SetGroupVersionPriority(metav1.GroupVersion(g.GroupVersion), len(d.groups)-i, 1)

		only := metav1.GroupVersionForDiscovery{GroupVersion: g.String(), Version: g.Version}
		group := metav1.APIGroup{Name: g.Group, Versions: []metav1.GroupVersionForDiscovery{only}, PreferredVersion: only}
		legacy.Groups = append(legacy.Groups, group)
		d.handlers[g.path()] = negotiated(&group)
	}
	d.handlers[groupsPath] = aggregated.WrapAggregatedDiscoveryToHandler(negotiated(legacy), named, nil)
}

func (g Group) apiResources() []metav1.APIResource {
	resources := make([]metav1.APIResource, len(g.Resources))
	for i, r := range g.Resources {
		resources[i] = r.APIResource
		resources[i].Verbs = slices.Sorted(slices.Values(r.Verbs))
	}
	return resources
}

func (g Group) aggregatedVersion() apidiscoveryv2.APIVersionDiscovery {
	resources, err := endpoints.ConvertGroupVersionIntoToDiscovery(g.apiResources())
	utilruntime.Must(err)
	return apidiscoveryv2.APIVersionDiscovery{Version: g.Version, Resources: resources, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent}
}

// negotiated serves an object in the encoding that a request accepts.
func negotiated(object runtime.Object) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Encoding sets the kind in the object that it is given.
		responsewriters.WriteObjectNegotiated(scheme.Codecs, negotiation.DefaultEndpointRestrictions, schema.GroupVersion{},
			w, r, http.StatusOK, object.DeepCopyObject(), false)
	})
}
