package feed

import (
	"net/url"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A scope is the part of a resource that one comparison is about. A field that is empty
// leaves nothing out, so the zero value is the whole resource.
type scope struct{ namespace, name, node, labels string }

// scopeOf returns a scope that holds all that a selector selects. nil selects everything.
//
// A scope becomes a request of the gateway's own, so it takes only what can be a name.
func (f *Feed) scopeOf(s *selector.Selector) (in scope) {
	if s == nil {
		return in
	}
	if f.Resource.Namespaced && len(content.IsDNS1123Label(s.Namespace())) == 0 {
		in.namespace = s.Namespace()
	}
	if isName(s.Name()) {
		in.name = s.Name()
	} else if isName(s.Node()) {
		in.node = s.Node()
	} else {
		in.labels = s.Labels()
	}
	return in
}

func isName(s string) bool {
	return s != "" && len(s) <= content.DNS1123SubdomainMaxLength && len(content.IsPathSegmentName(s)) == 0
}

// barrierScope returns a scope with no objects, which costs the upstream a point read.
func (f *Feed) barrierScope() scope {
	s := scope{name: "kubefan-barrier"}
	if f.Resource.Namespaced {
		s.namespace = metav1.NamespaceDefault // without one, the upstream would scan
	}
	return s
}

// covers reports whether s is sure to hold every object of another scope.
func (s scope) covers(other scope) bool {
	allows := func(own, others string) bool { return own == "" || own == others }
	return allows(s.namespace, other.namespace) && allows(s.name, other.name) && allows(s.node, other.node) && allows(s.labels, other.labels)
}

func (s scope) field() fields.Selector {
	switch {
	case s.name != "":
		return fields.OneTermEqualSelector(metav1.ObjectNameField, s.name)
	case s.node != "":
		return fields.OneTermEqualSelector(selector.NodeField, s.node)
	default:
		return fields.Everything()
	}
}

// query returns the parameters of a list of the scope. The namespace goes in its path.
func (s scope) query() url.Values {
	query := url.Values{}
	if field := s.field(); !field.Empty() {
		query.Set("fieldSelector", field.String())
	}
	if s.labels != "" {
		query.Set("labelSelector", s.labels)
	}
	return query
}

// selector returns what selects in a mirror the objects that query does on the upstream.
func (s scope) selector(schema *selector.Schema) (*selector.Selector, error) {
	label, err := labels.Parse(s.labels)
	if err != nil {
		return nil, err
	}
	return selector.New(schema, s.namespace, label, s.field())
}
