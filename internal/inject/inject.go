// Package inject rewrites pods so that they use the gateway as their API server. Run does that to
// manifests, for kubefan inject, and Gateway.Admit to a new pod, for the webhook.
//
// A client in a pod takes its server from the variables of the Service kubernetes, and trusts only
// the ca.crt at the service-account path. So each container gets those variables, and that file
// becomes the gateway's CA and the cluster's, which together are called the bundle. The bundle is
// an annotation of the pod, projected through the downward API.
//
// The main hazard is changing more than that. No container gets a token that it would not
// have had, a pod that could not resolve the gateway is left as it is, and a document that needs
// no change is printed as it was read.
package inject

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubefan/kubefan/internal/kube/install"
)

// Options are the arguments and flags of kubefan inject. Their help in cmd/kubefan explains them.
type Options struct {
	Files []string // In is read for "-", or if there are none

	Gateway                      string // the default is install.DefaultName
	Address, HostAddress         string
	GatewayCAFile, ClusterCAFile string
	Kubeconfig, Context          string

	NodeView  bool
	Namespace string

	In   io.Reader
	Out  io.Writer
	Warn func(message string)
}

// Run prints the manifests, pointed at the gateway. If it fails it prints nothing.
func Run(ctx context.Context, o Options) error {
	if o.Namespace != "" && len(validation.IsDNS1123Label(o.Namespace)) > 0 {
		return fmt.Errorf("--namespace %q is not the name of a namespace", o.Namespace)
	}
	finder, err := newGatewayFinder(o)
	if err != nil {
		return err
	}
	documents, err := readAll(ctx, o.Files, o.In)
	if err != nil {
		return err
	}
	workloads, err := findWorkloads(documents)
	if err != nil {
		return err
	}
	for _, d := range documents {
		if d.holdsPodTemplate() {
			o.Warn(fmt.Sprintf("%s is left as it is: this command does not know where that kind keeps its pods; %s", d, labelHint))
		}
	}
	if len(workloads) == 0 {
		o.Warn("found no workload to point at the gateway. For pods that an operator makes, " + labelHint)
		return write(o.Out, documents)
	}
	in := &injection{Options: o, documents: documents}
	if in.policies, err = findPolicies(documents); err != nil {
		return err
	}
	if in.gateway, err = finder.find(ctx, workloads); err != nil {
		return err
	}
	in.cluster = finder.cluster
	for _, w := range workloads {
		if err := in.inject(ctx, w); err != nil {
			return err
		}
	}
	return write(o.Out, in.documents)
}

const labelHint = "give the chart injector.enabled=true, and label their namespace " + install.JoinLabel + "=true"

// An injection is the state of one Run.
type injection struct {
	Options
	gateway   *Gateway
	cluster   *cluster // nil if none is asked
	documents []*document
	policies  []networkingv1.NetworkPolicy
}

// inject points one workload at the gateway, and adds the objects that it then needs.
func (in *injection) inject(ctx context.Context, w *workload) error {
	warn := func(format string, args ...any) { in.Warn(w.String() + " " + fmt.Sprintf(format, args...)) }
	namespace, nodeView := cmp.Or(w.namespace, in.Namespace), in.NodeView || w.asksForNodeView()

	before, err := w.encode()
	if err != nil {
		return err
	}
	to, err := in.keepIfImmutable(ctx, w, in.gateway.targetFor(w.pod, nodeView), warn)
	if err == nil {
		err = w.pointAt(to, in.automountsToken(w), warn)
	}
	if reason, ok := errors.AsType[skipError](err); ok {
		warn("%v", reason)
		return nil
	} else if err != nil {
		return err
	}
	if w.pod.HostNetwork && to.server != in.gateway.entry(nodeView).host {
		warn("uses the host's network. If the gateway depends on it, as on a network plugin or kube-proxy, neither can start; "+
			"label it %s: \"false\", or give the chart hostNetwork.enabled and hostNetwork.address (with no cluster to ask, --host-address)", install.JoinLabel)
	}
	if problem := in.gateway.blockedBy(in.policies, w, namespace, nodeView); problem != "" {
		warn("will not reach the gateway: %s", problem)
	}
	after, err := w.encode()
	if err != nil {
		return err
	}
	if after != before { // otherwise an earlier run did it all, and the text stays as it was read
		w.text = after
	}

	if !nodeView {
		return nil
	}
	if namespace == "" {
		return fmt.Errorf("%s has no namespace, and its role's binding must name one; give --namespace", w)
	}
	warn("is confined to its node only if the account %s/%s has no other grant on pods and nodes", namespace, w.serviceAccount())
	for _, c := range nodeViewRoleFor(w, namespace) {
		if err := in.addCompanion(c, w); err != nil {
			return err
		}
	}
	return nil
}

// automountsToken reports whether the ServiceAccount admission plugin would give the pod a token.
// It knows only the service accounts that are among the documents.
func (in *injection) automountsToken(w *workload) bool {
	if w.pod.AutomountServiceAccountToken != nil {
		return *w.pod.AutomountServiceAccountToken
	}
	return !slices.ContainsFunc(in.documents, func(d *document) bool {
		if d.kind != "ServiceAccount" || d.name != w.serviceAccount() || !mayBeSameNamespace(d.namespace, w.namespace) {
			return false
		}
		var account struct {
			Automount *bool `yaml:"automountServiceAccountToken"`
		}
		return d.decode(d.root.YNode(), &account) == nil && account.Automount != nil && !*account.Automount
	})
}

// mayBeSameNamespace takes a missing namespace for whichever the manifests will be applied to.
func mayBeSameNamespace(a, b string) bool { return a == b || a == "" || b == "" }

// addCompanion replaces the copy that an earlier run printed, or else puts it before its workload.
func (in *injection) addCompanion(c companion, w *workload) error {
	d, err := c.document(w)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(in.documents, func(other *document) bool { return other.identity == d.identity }); i >= 0 {
		in.documents[i] = d
	} else {
		in.documents = slices.Insert(in.documents, slices.Index(in.documents, w.document), d)
	}
	return nil
}

func write(out io.Writer, documents []*document) error {
	texts := make([]string, len(documents))
	for i, d := range documents {
		texts[i] = d.text
	}
	_, err := io.WriteString(out, strings.Join(texts, "---\n"))
	return err
}
