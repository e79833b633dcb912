package access

import (
	"strings"
	"unique"

	"k8s.io/apiserver/pkg/endpoints/request"
)

// requestAttributes are what authorization reads of a request, in the form that a lease
// keeps. There is a lease for every watch, so what many have in common is stored once,
// and nothing refers to the memory of the request line.
type requestAttributes struct {
	common              unique.Handle[commonAttributes]
	name, fieldSelector string
}

// commonAttributes are those that many requests have in common.
type commonAttributes struct {
	verb, group, version, resource, subresource, namespace string
	labelSelector                                          string
	path                                                   string // only if it is not about a resource
	aboutResource                                          bool
	rule                                                   Rule // nil for kube-apiserver's own
}

func attributesOf(info *request.RequestInfo, rule Rule) requestAttributes {
	common := commonAttributes{
		verb: info.Verb, group: info.APIGroup, version: info.APIVersion, resource: info.Resource,
		subresource: info.Subresource, namespace: info.Namespace, labelSelector: info.LabelSelector,
		aboutResource: info.IsResourceRequest, rule: rule,
	}
	if !info.IsResourceRequest {
		common.path = info.Path
	}
	return requestAttributes{unique.Make(common), strings.Clone(info.Name), strings.Clone(info.FieldSelector)}
}

func (a requestAttributes) rule() Rule { return a.common.Value().rule }

func (a requestAttributes) info() *request.RequestInfo {
	c := a.common.Value()
	return &request.RequestInfo{
		IsResourceRequest: c.aboutResource, Path: c.path,
		Verb: c.verb, APIGroup: c.group, APIVersion: c.version, Resource: c.resource, Subresource: c.subresource,
		Namespace: c.namespace, Name: a.name, FieldSelector: a.fieldSelector, LabelSelector: c.labelSelector,
	}
}

// size returns how many bytes of a its caller chose.
func (a requestAttributes) size() int {
	c := a.common.Value()
	return len(c.group) + len(c.version) + len(c.resource) + len(c.subresource) + len(c.namespace) +
		len(c.labelSelector) + len(c.path) + len(a.name) + len(a.fieldSelector)
}
