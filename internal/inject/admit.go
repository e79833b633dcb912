package inject

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubefan/kubefan/internal/kube/install"
)

// skippedAnnotation says why the webhook left a pod as it was. Admission's warnings go to whoever
// creates the pod, which is usually a controller.
const skippedAnnotation = "kubefan.io/not-injected"

// A Pod is one that exists or is being admitted, with what surrounds it.
type Pod struct {
	JSON      []byte
	Namespace string
	// NamespaceMode is the label of the namespace, if it has one. The pod's own label wins.
	NamespaceMode install.Mode
}

// An Admitted pod is what Admit made of a new one.
type Admitted struct {
	JSON     []byte // nil if it is not to be touched
	Warnings []string
	// NodeViewAccount is the pod's service account, if it has been pointed at its node's view.
	NodeViewAccount string
}

// Admit points a new pod at the gateway, if its labels ask for that and it could get there.
// policies are those of its namespace. ServiceAccount admission has run by now, so a container that
// mounts no token is not to have one. Admitting the result again changes nothing.
func (g *Gateway) Admit(pod Pod, policies []networkingv1.NetworkPolicy) (a Admitted, err error) {
	w, err := pod.parse()
	if err != nil {
		return a, err
	}
	warn := func(format string, args ...any) {
		a.Warnings = append(a.Warnings, "the pod "+fmt.Sprintf(format, args...))
	}
	mode := pod.mode(w)
	if mode == install.OptedOut || w.wasInjectedByCommand() {
		return a, nil
	}
	if reason := g.exemption(w, pod.Namespace, mode); reason != "" {
		warn("%v", reason)
		return a, nil
	}

	// A namespace's label must not take a pod out of the view that its manifest put it in.
	nodeView := mode == install.NodeView || g.isUsedBy(w, true)
	if problem := g.blockedBy(policies, w, pod.Namespace, nodeView); problem != "" {
		err = skipError(problem)
	} else {
		err = w.pointAt(g.targetFor(w.pod, nodeView), false, warn)
	}
	switch reason, skipped := errors.AsType[skipError](err); {
	case reason == errNoToken:
		return a, nil // most such pods have no use for the API
	case skipped:
		warn("%v", reason)
		if w, err = pod.parse(); err != nil {
			return a, err
		}
		w.annotatePods(skippedAnnotation, string(reason))
		if !w.annotationsFit() {
			return a, nil
		}
	case err != nil:
		return a, err
	default:
		w.template.child("metadata").child("annotations").remove(skippedAnnotation) // that of a pod which this one is a copy of
		if nodeView {
			a.NodeViewAccount = w.serviceAccount()
		}
	}
	var object any
	if err := w.decode(w.root.YNode(), &object); err != nil {
		return a, err
	}
	a.JSON, err = json.Marshal(object)
	return a, err
}

// Bypass says why a pod that exists does not use the gateway as its labels ask, or returns "".
func (g *Gateway) Bypass(pod Pod) (string, error) {
	w, err := pod.parse()
	if err != nil {
		return "", err
	}
	mode, containers := pod.mode(w), w.pod.allContainers()
	if mode == install.OptedOut {
		return "", nil
	}
	for _, c := range containers {
		if setting := c.fields.ownServerSetting(); setting != "" {
			return fmt.Sprintf("its container %s has %s", c.fields.Name, setting), nil
		}
	}
	hasToken := slices.ContainsFunc(containers, func(c editable[container]) bool { return len(c.fields.accountMounts()) > 0 })
	switch {
	case !hasToken, g.isUsedBy(w, true), mode != install.NodeView && g.isUsedBy(w, false):
		return "", nil
	case g.isUsedBy(w, false):
		return "it is not on its node's view; restart it", nil
	case w.wasInjectedByCommand():
		return "kubefan inject gave it another address; inject it again", nil
	case g.excludedNamespaces == nil:
		return "the webhook is off; give the chart injector.enabled=true", nil
	}
	return cmp.Or(string(g.exemption(w, pod.Namespace, mode)), annotation(w.root, skippedAnnotation),
		"it is older than its label, or the webhook was away; restart it"), nil
}

func (p Pod) parse() (*workload, error) {
	s := section{source: string(p.JSON)}
	roots, err := s.parseJSON()
	if err != nil {
		return nil, err
	} else if len(roots) != 1 {
		return nil, errors.New("expected one pod")
	}
	d := &document{section: s, root: yaml.NewRNode(roots[0])}
	return newWorkload(d, d.root)
}

// mode lets an opt-out win, wherever it is. A pod with no label at all is opted out too.
func (p Pod) mode(w *workload) install.Mode {
	own := install.Mode(w.podLabels()[install.JoinLabel])
	if p.NamespaceMode == install.OptedOut || install.Mode(annotation(w.root, install.JoinLabel)) == install.OptedOut ||
		slices.ContainsFunc(w.pod.Containers, runsGateway) {
		return install.OptedOut
	}
	return cmp.Or(own, p.NamespaceMode, install.OptedOut)
}

// exemption says why the webhook must not touch a labelled pod, or is empty. If the gateway needs a
// pod in order to start and that pod needs the gateway, a cluster does not come back from a reboot.
func (g *Gateway) exemption(w *workload, namespace string, mode install.Mode) skipError {
	switch {
	case mode != install.WholeAPI && mode != install.NodeView:
		return skipError(fmt.Sprintf("the label %s must be true, node-view or false, on it and on its namespace", install.JoinLabel))
	case annotation(w.root, corev1.MirrorPodAnnotationKey) != "":
		return "it is a static pod"
	case namespace == metav1.NamespaceSystem:
		return "the gateway may need the pods of kube-system in order to start; use kubefan inject"
	case slices.Contains(g.excludedNamespaces, namespace):
		return "the chart excludes its namespace"
	case w.pod.HostNetwork && g.wholeAPI.host == (address{}):
		return "the gateway may need a pod on the host's network in order to start; use kubefan inject, or give the chart hostNetwork.address"
	}
	return ""
}

func (g *Gateway) isUsedBy(w *workload, nodeView bool) bool {
	return slices.ContainsFunc(w.pod.allContainers(), func(c editable[container]) bool { return g.serves(c.fields.server(), nodeView) })
}

func (w *workload) wasInjectedByCommand() bool {
	return w.pod.volume(volumeName) != nil && slices.ContainsFunc(w.pod.allContainers(), func(c editable[container]) bool { return c.fields.server() != address{} })
}
