package catalog

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
)

// kube-apiserver puts this label on the APIServices that it registers: "onstart" for its own groups
// and "true" for those of definitions.
const managedLabel = "kube-aggregator.kubernetes.io/automanaged"

// serviceName returns the name of the APIService of a group and version.
func serviceName(gv schema.GroupVersion) string { return gv.Version + "." + gv.Group }

func (c *Catalog) setService(service *unstructured.Unstructured) {
	origin := Custom
	if remote, _, _ := unstructured.NestedFieldNoCopy(service.Object, "spec", "service"); remote != nil {
		origin = Aggregated
	} else if service.GetLabels()[managedLabel] == "onstart" {
		origin = BuiltIn
	}
	c.changeServices(func() { c.services[service.GetName()] = origin })
	c.setAbsence(APIServices, service.GetName(), serviceAbsence(service))
	c.setVersion(APIServices, service.GetName(), service.GetResourceVersion())
}

func (c *Catalog) deleteService(name cache.ObjectName) {
	c.changeServices(func() { delete(c.services, name.Name) })
	c.setAbsence(APIServices, name.Name, nil)
	c.setVersion(APIServices, name.Name, "")
}

func (c *Catalog) changeServices(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.announce()
	c.rediscover.Raise()
}

// originOf tells from its APIService who defines a group and version. If the APIService is unknown,
// only the groups that are compiled into client-go, and those of definitions and APIServices
// themselves, count as built in.
func (c *Catalog) originOf(gv schema.GroupVersion) Origin {
	if origin, ok := c.services[serviceName(gv)]; ok {
		if origin == Custom && !c.readsDefinitions {
			return Aggregated
		}
		return origin
	}
	if scheme.Scheme.IsVersionRegistered(gv) || gv == Definitions.GroupVersion() || gv == APIServices.GroupVersion() {
		return BuiltIn
	}
	return Aggregated
}

// IsRemote reports whether an APIService is known to send r to another server. A resource can be
// Aggregated without being remote, when the catalog may not read where it comes from.
func (c *Catalog) IsRemote(r *Resource) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	origin, known := c.services[serviceName(r.GroupVersion())]
	return known && origin == Aggregated
}
