// Package inject rewrites manifests so that their workloads use the gateway as their API server.
//
// A client in a pod takes its server from two variables, and trusts only the ca.crt at the
// service-account path. So each container gets those variables, and at that path a volume
// like the one that admission would add. Its ca.crt holds the gateway's CA and the cluster's,
// which together are called the bundle. The bundle is in a ConfigMap that is printed before the
// workload.
//
// The main hazard is changing more than that. No container gets a token that it would not
// have had, and a document that needs no change is printed as it was read.
package inject

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Options are the arguments and flags of kubefan inject. Their help in cmd/kubefan explains them.
type Options struct {
	Files []string // In is read for "-", or if there are none

	Gateway                      string // the default is DefaultGateway
	Address                      string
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
	if len(workloads) == 0 {
		o.Warn("found no workload to point at the gateway")
		return write(o.Out, documents)
	}
	gateway, err := finder.find(ctx)
	if err != nil {
		return err
	}

	in := &injection{Options: o, gateway: gateway, documents: documents}
	for _, w := range workloads {
		if err := in.inject(w); err != nil {
			return err
		}
	}
	return write(o.Out, in.documents)
}

// An injection is the state of one Run.
type injection struct {
	Options
	gateway   *gateway
	documents []*document
}

// inject points one workload at the gateway, and adds the objects that it then needs.
func (in *injection) inject(w *workload) error {
	warn := func(format string, args ...any) { in.Warn(w.String() + " " + fmt.Sprintf(format, args...)) }

	server := in.gateway.serverFor(w.pod)
	if server.isService() && w.pod.DNSPolicy == nodeDNSPolicy {
		warn("is left as it is: with dnsPolicy %s it cannot resolve %s; give --address", nodeDNSPolicy, server.host)
		return nil
	}
	before, err := w.encode()
	if err != nil {
		return err
	}
	pointed, err := w.pointAt(server, in.automountsToken(w), warn)
	if err != nil || !pointed {
		return err
	}
	if w.pod.HostNetwork {
		warn("uses the host's network. If the gateway depends on it, as on a network plugin or kube-proxy, neither can start; "+
			"annotate it %s: \"false\", or give the chart hostNetwork.enabled and hostNetwork.address", optOutAnnotation)
	}
	after, err := w.encode()
	if err != nil {
		return err
	}
	if after != before { // otherwise an earlier run did it all, and the text stays as it was read
		w.text = after
	}

	companions := []companion{bundleFor(w, in.gateway.bundle)}
	if in.NodeView {
		namespace := cmp.Or(w.namespace, in.Namespace)
		if namespace == "" {
			return fmt.Errorf("%s has no namespace, and its role's binding must name one; give --namespace", w)
		}
		companions = append(companions, nodeViewRoleFor(w, namespace)...)
		warn("is confined to its node only if the account %s/%s has no other grant on pods and nodes", namespace, w.serviceAccount())
	}
	for _, c := range companions {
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
		sameNamespace := d.namespace == w.namespace || d.namespace == "" || w.namespace == ""
		if d.kind != "ServiceAccount" || d.name != w.serviceAccount() || !sameNamespace {
			return false
		}
		var account struct {
			Automount *bool `yaml:"automountServiceAccountToken"`
		}
		return d.decode(d.root.YNode(), &account) == nil && account.Automount != nil && !*account.Automount
	})
}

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
