package selector

import (
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/protofield"
)

// A Schema lists the field labels of one resource. It is immutable.
type Schema struct {
	// Fields are the labels whose values lie outside the object's metadata.
	Fields []Field

	slots   map[string]slot
	indexes []fieldIndex
}

type fieldIndex struct {
	key  string
	slot slot
}

// A Field says where the value of a field label is in an encoded object.
type Field struct {
	Label string
	Type  FieldType
	// JSON is the path to the value in JSON.
	JSON []string
	// Protobuf is the same path in field numbers. A custom resource has none.
	Protobuf []protowire.Number

	sinceMinor uint // the first Kubernetes 1.x that accepts the label, unless every supported one does
}

// NodeField is the field label of the node that an object belongs to. Like the name, it is indexed.
const NodeField = "spec.nodeName"

// FirstInJSON is the step in a JSON path that enters the first element of a list.
const FirstInJSON = "[0]"

// A FieldType says how a field's value is spelled.
type FieldType int

// The types of field. A custom resource's fields are all Text.
const (
	Text    FieldType = iota // "" when absent
	Boolean                  // "false" when absent
	Integer                  // a 32-bit integer; "0" when absent
)

// Absent returns the value of a field of this type that an object leaves out.
func (t FieldType) Absent() string {
	return [...]string{Text: "", Boolean: "false", Integer: "0"}[t]
}

// BuiltIn returns the schema of a resource that kube-apiserver itself defines.
func BuiltIn(resource schema.GroupResource) *Schema {
	if s, ok := builtIn[resource.String()]; ok {
		return s
	}
	return MetadataOnly
}

// MetadataOnly is the schema of a resource that is selected by name and
// namespace alone.
var MetadataOnly = newSchema(withNamespace)

// Custom returns the schema of a custom resource with these selectableFields
// paths, such as ".spec.color".
func Custom(namespaced bool, paths []string) *Schema {
	var selectable []Field
	for _, path := range paths {
		if plainPath.MatchString(path) {
			selectable = append(selectable, field(path[1:], Text))
		}
	}
	return newSchema(namespaced, selectable...)
}

// kube-apiserver accepts a path such as ".spec.*" or ".spec.$ref" as a list of
// keys, and then evaluates it as JSONPath. Only a path that means the same in both
// readings is in a schema. A request that uses another is forwarded.
var plainPath = regexp.MustCompile(`^(\.[\pL\pN_/-]+)+$`)

// Whether a resource accepts the label metadata.namespace. For built-in ones
// that does not follow from their scope.
const withNamespace, withoutNamespace = true, false

// Only k8s.io/kubernetes defines these, and on its internal types. A label that
// is missing here is not an error: a request that uses it is forwarded. Events
// are left out because they are never mirrored.
var builtIn = map[string]*Schema{
	"pods": newSchema(withNamespace,
		field("spec.nodeName", Text, 2, 10),
		field("spec.restartPolicy", Text, 2, 3),
		field("spec.schedulerName", Text, 2, 19),
		field("spec.serviceAccountName", Text, 2, 8),
		field("spec.hostNetwork", Boolean, 2, 11),
		field("status.phase", Text, 3, 1),
		field("status.nominatedNodeName", Text, 3, 11),
		field("status.podIP", Text, 3, 12, protofield.First, 1).at("status.podIPs.[0].ip"),
	).with("spec.host", 0).with("status.podIPs", emptySlot),
	"nodes":      newSchema(withoutNamespace, field("spec.unschedulable", Boolean, 2, 4)),
	"namespaces": newSchema(withoutNamespace, field("status.phase", Text, 3, 1)),
	"secrets":    newSchema(withNamespace, field("type", Text, 3)),
	"services": newSchema(withNamespace,
		field("spec.clusterIP", Text, 2, 3),
		field("spec.type", Text, 2, 4),
	),
	"replicationcontrollers": newSchema(withNamespace, field("status.replicas", Integer, 3, 1)),
	"jobs.batch":             newSchema(withNamespace, field("status.successful", Integer, 3, 5).at("status.succeeded")),

	"certificatesigningrequests.certificates.k8s.io": newSchema(withoutNamespace, field("spec.signerName", Text, 2, 7)),
	"clustertrustbundles.certificates.k8s.io":        newSchema(withoutNamespace, field("spec.signerName", Text, 2, 1)),
	"podcertificaterequests.certificates.k8s.io": newSchema(withoutNamespace,
		field("spec.signerName", Text, 2, 1),
		field("spec.podName", Text, 2, 2),
		field("spec.nodeName", Text, 2, 6),
	),
	"resourceslices.resource.k8s.io": newSchema(withoutNamespace,
		field("spec.nodeName", Text, 2, 3),
		field("spec.driver", Text, 2, 1),
		field("spec.pool.name", Text, 2, 2, 1).since(37),
	),
}

func field(label string, t FieldType, numbers ...protowire.Number) Field {
	return Field{Label: label, Type: t, Protobuf: numbers}.at(label)
}

func (f Field) at(path string) Field {
	f.JSON = strings.Split(path, ".")
	return f
}

func (f Field) since(minor uint) Field {
	f.sinceMinor = minor
	return f
}

// AcceptedBy reports whether kube-apiserver 1.minor accepts a field selector that is valid for s.
func (s *Schema) AcceptedBy(minor uint, selector fields.Selector) bool {
	return selector == nil || !slices.ContainsFunc(s.Fields, func(f Field) bool {
		return f.sinceMinor > minor && slices.ContainsFunc(selector.Requirements(), func(r fields.Requirement) bool { return r.Field == f.Label })
	})
}

func newSchema(acceptsNamespace bool, selectable ...Field) *Schema {
	s := &Schema{
		Fields:  selectable,
		slots:   map[string]slot{"metadata.name": nameSlot},
		indexes: []fieldIndex{{".metadata.name", nameSlot}},
	}
	if acceptsNamespace {
		s.slots["metadata.namespace"] = namespaceSlot
	}
	for i, f := range selectable {
		s.slots[f.Label] = slot(i)
		if f.Label == NodeField {
			s.indexes = append(s.indexes, fieldIndex{"." + f.Label, slot(i)})
		}
	}
	return s
}

// with accepts one more label, whose value is in an existing slot.
func (s *Schema) with(label string, at slot) *Schema {
	s.slots[label] = at
	return s
}

func (s *Schema) indexKey(at slot) string {
	for _, index := range s.indexes {
		if index.slot == at {
			return index.key
		}
	}
	return ""
}
