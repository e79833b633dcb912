package inject

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubefan/kubefan/internal/kube/install"
)

// hookAnnotations mark the hooks of Helm and Argo CD. Those are left as they are, since a hook may
// run before its release's other objects exist, or after they are gone.
var hookAnnotations = []string{"helm.sh/hook", "argocd.argoproj.io/hook"}

// templatePaths lead from each kind of workload to its pod template.
var templatePaths = map[schema.GroupKind][]string{
	{Kind: "Pod"}:                        {},
	{Kind: "ReplicationController"}:      {"spec", "template"},
	{Group: "apps", Kind: "DaemonSet"}:   {"spec", "template"},
	{Group: "apps", Kind: "Deployment"}:  {"spec", "template"},
	{Group: "apps", Kind: "ReplicaSet"}:  {"spec", "template"},
	{Group: "apps", Kind: "StatefulSet"}: {"spec", "template"},
	{Group: "batch", Kind: "Job"}:        {"spec", "template"},
	{Group: "batch", Kind: "CronJob"}:    {"spec", "jobTemplate", "spec", "template"},
}

// templatePath returns the fields that lead to a kind's pod template. It is empty for a Pod, and nil
// for a kind that is not a workload.
func templatePath(apiVersion, kind string) []string {
	return templatePaths[schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind()]
}

// A workload is a document that makes pods.
type workload struct {
	*document
	template editable[podTemplate] // the document itself, if it is a Pod
	spec     *editable[podSpec]
	pod      *podSpec // spec's fields
}

// findWorkloads returns the workloads that should be pointed at the gateway.
func findWorkloads(documents []*document) (workloads []*workload, err error) {
	for _, d := range documents {
		if d.kind != "" && d.apiVersion == "" {
			return nil, d.errorAt(d.root.YNode().Line, "this %s has no apiVersion", d.kind)
		}
		steps := templatePath(d.apiVersion, d.kind)
		if steps == nil {
			continue
		}
		if err := d.expandAliases(); err != nil {
			return nil, err
		}
		template, err := d.mappingAt(steps)
		if err != nil {
			return nil, err
		}
		if exempt, err := d.isOptedOutOrHook(template); err != nil {
			return nil, err
		} else if exempt {
			continue
		}
		switch w, err := newWorkload(d, template); {
		case err != nil:
			return nil, err
		case w.baseName() == "":
			return nil, d.errorAt(d.root.YNode().Line, "this %s has no metadata.name", d.kind)
		case len(w.pod.Containers) == 0:
			return nil, d.errorAt(template.YNode().Line, "this %s has no %s", d.kind, strings.Join(slices.Concat(steps, []string{"spec", "containers"}), "."))
		case !slices.ContainsFunc(w.pod.Containers, runsGateway):
			workloads = append(workloads, w)
		}
	}
	return workloads, nil
}

func newWorkload(d *document, template *yaml.RNode) (*workload, error) {
	w := &workload{document: d}
	w.spec, w.pod = &w.template.fields.Spec, &w.template.fields.Spec.fields
	return w, d.decode(template.YNode(), &w.template)
}

// holdsPodTemplate reports whether a document of a kind that this package does not know has
// containers in it, as the custom resource of an operator may.
func (d *document) holdsPodTemplate() bool {
	if d.root == nil || templatePath(d.apiVersion, d.kind) != nil {
		return false
	}
	for node := range walk(d.root.YNode()) {
		if node.Kind != yaml.MappingNode {
			continue
		}
		if field := yaml.NewRNode(node).Field("containers"); field != nil && field.Value.YNode().Kind == yaml.SequenceNode &&
			slices.ContainsFunc(field.Value.Content(), func(c *yaml.Node) bool { return stringAt(yaml.NewRNode(c), "image") != "" }) {
			return true
		}
	}
	return false
}

// mappingAt returns the mapping at the end of the steps.
func (d *document) mappingAt(steps []string) (*yaml.RNode, error) {
	node := d.root
	for i, step := range steps {
		if err := d.decode(node.YNode(), &struct{}{}); err != nil { // fails unless it is a mapping
			return nil, err
		}
		field := node.Field(step)
		if field.IsNilOrEmpty() {
			return nil, d.errorAt(node.YNode().Line, "this %s has no %s", d.kind, strings.Join(steps[:i+1], "."))
		}
		node = field.Value
	}
	return node, nil
}

func (d *document) isOptedOutOrHook(template *yaml.RNode) (bool, error) {
	for _, object := range []*yaml.RNode{d.root, template} {
		for _, place := range []string{"annotation", "label"} {
			switch mode := install.Mode(stringAt(object, "metadata", place+"s", install.JoinLabel)); {
			case mode == install.OptedOut:
				return true, nil
			case mode == "", mode == install.WholeAPI, mode == install.NodeView && place == "label":
			default: // probably an attempt to opt out, and ignoring it could break what the gateway depends on
				return false, d.errorAt(object.Field("metadata").Key.YNode().Line, `the %s %s must be "true" or "false", or as a label "node-view", not %q`, place, install.JoinLabel, mode)
			}
		}
	}
	return slices.ContainsFunc(hookAnnotations, func(name string) bool { return annotation(d.root, name) != "" }), nil
}

func annotation(object *yaml.RNode, name string) string {
	return stringAt(object, "metadata", "annotations", name)
}

// runsGateway reports whether the container runs kubefan serve, which must not be pointed at itself.
// The chart's own workloads opt out by annotation, so this is for a gateway deployed in another way.
func runsGateway(c editable[container]) bool {
	words := slices.Concat(c.fields.Command, c.fields.Args)
	isKubefan := func(name string) bool { return strings.HasPrefix(path.Base(name), "kubefan") }
	return slices.Contains(words, "serve") && (isKubefan(c.fields.Image) || isKubefan(words[0]))
}

func (w *workload) serviceAccount() string {
	return cmp.Or(w.pod.ServiceAccountName, w.pod.DeprecatedServiceAccount, "default")
}

func (w *workload) podLabels() labels.Set { return w.template.node.GetLabels() }

// asksForNodeView reports whether the workload or its pods have the label for that.
func (w *workload) asksForNodeView() bool {
	return slices.Contains([]string{w.root.GetLabels()[install.JoinLabel], w.podLabels()[install.JoinLabel]}, string(install.NodeView))
}

func (w *workload) annotatePods(name, value string) {
	w.template.child("metadata").child("annotations").set(name, value)
}

// baseName is the object's name, or what its generated ones begin with.
func (d *document) baseName() string {
	return cmp.Or(d.name, strings.TrimRight(stringAt(d.root, "metadata", "generateName"), "-."))
}

// String says where the object is and what it is called.
func (d *document) String() string {
	return fmt.Sprintf("%s: %s %s", d.position(d.root.YNode().Line), d.kind, d.baseName())
}
