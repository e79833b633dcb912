package access

import (
	"strings"
	"unique"

	"k8s.io/apiserver/pkg/endpoints/request"
)

// A question is what authorization reads of a request, in the form that a lease
// keeps. There is a lease for every watch, so what many have in common is shared,
// and nothing refers to the request line.
type question struct {
	common              unique.Handle[topic]
	name, fieldSelector string
}

type topic struct {
	verb, group, version, resource, subresource, namespace string
	labelSelector, view                                    string
	path                                                   string // only if it is not about a resource
	aboutResource                                          bool
}

func questionOf(info *request.RequestInfo, view string) question {
	t := topic{
		verb: info.Verb, group: info.APIGroup, version: info.APIVersion, resource: info.Resource,
		subresource: info.Subresource, namespace: info.Namespace, labelSelector: info.LabelSelector, view: view,
		aboutResource: info.IsResourceRequest,
	}
	if !info.IsResourceRequest {
		t.path = info.Path
	}
	return question{unique.Make(t), strings.Clone(info.Name), strings.Clone(info.FieldSelector)}
}

func (q question) view() string { return q.common.Value().view }

func (q question) info() *request.RequestInfo {
	t := q.common.Value()
	return &request.RequestInfo{
		IsResourceRequest: t.aboutResource, Path: t.path,
		Verb: t.verb, APIGroup: t.group, APIVersion: t.version, Resource: t.resource, Subresource: t.subresource,
		Namespace: t.namespace, Name: q.name, FieldSelector: q.fieldSelector, LabelSelector: t.labelSelector,
	}
}

// size returns how many bytes of q its caller chose.
func (q question) size() int {
	t := q.common.Value()
	return len(t.group) + len(t.version) + len(t.resource) + len(t.subresource) + len(t.namespace) +
		len(t.labelSelector) + len(t.path) + len(q.name) + len(q.fieldSelector)
}
