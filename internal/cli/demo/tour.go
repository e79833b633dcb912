package demo

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kubefan/kubefan/internal/kube/viewpath"
)

// tour lists the commands to try.
var tour = []struct{ comment, command string }{
	{
		"kubectl works as ever. Its tables are forwarded to kube-apiserver.",
		"kubectl get pods,widgets -o wide",
	},
	{
		"Watches of objects are served from the mirror. Start several, and see the line below.",
		"kubectl get pods -l app=web --watch -o name",
	},
	{
		"So are custom resources, with their field selectors.",
		"kubectl get widgets --field-selector spec.color=red --watch -o json",
	},
	{
		"Every answer says where it came from.",
		"kubectl get --raw '/api/v1/pods?resourceVersion=0' -v=8 2>&1 | grep X-Kubefan-Source",
	},
	{
		"Writes go to the cluster, as you.",
		"kubectl label pod web-1 visited=yes --overwrite",
	},
	{
		"The user tenant may read only in two namespaces, so -A would get 403. In its view, that gives what it may see.",
		"kubectl --as=" + tenant + " --server=$MY_VIEW get namespaces,pods -A",
	},
	{
		"A node's view has only its own pods, and what they refer to.",
		"kubectl --server=$NODE_VIEW get pods,secrets,configmaps",
	},
	{
		"kubefan node serves the same on the node itself, read-only and from its own memory.",
		"kubectl --server=$NODE_API get nodes,pods,secrets",
	},
	{
		"The gateway's own metrics.",
		"kubectl get --raw /kubefan/metrics | grep ^kubefan_",
	},
}

func printTour(out io.Writer, gatewayURL, nodeURL string, folder *folder, kubectl string) {
	fmt.Fprintf(out, "\nThe gateway is serving at %s, and logs to %s.\n", gatewayURL, folder.log.Name())
	fmt.Fprint(out, "In another terminal:\n\n")
	fmt.Fprintf(out, "  export KUBECONFIG=%s\n", shellQuote(folder.kubeconfig))
	fmt.Fprintf(out, "  export MY_VIEW=%s\n", viewpath.URL(gatewayURL, viewpath.Mine))
	fmt.Fprintf(out, "  export NODE_VIEW=%s NODE_API=%s\n", viewpath.URL(gatewayURL, viewpath.Node+nodeName(0)), nodeURL)
	fmt.Fprintf(out, "  export PATH=%s:\"$PATH\"\n\n", shellQuote(filepath.Dir(kubectl)))
	for _, step := range tour {
		fmt.Fprintf(out, "%s\n  %s\n", step.comment, step.command)
	}
	fmt.Fprint(out, "Unlike kubectl, kubefan watches several kinds at once, on one socket.\n")
	fmt.Fprintf(out, "  %s watch secrets,configmaps,widgets,pod/web-1\n", shellQuote(ownPath()))
	fmt.Fprint(out, "See what the gateway mirrors, who uses it and what it forwards.\n")
	fmt.Fprintf(out, "  %s top\n", shellQuote(ownPath()))
	fmt.Fprint(out, "\nCtrl-C stops everything.\n\n")
}

// ownPath returns how to run this binary from any folder, as it may not be on PATH.
func ownPath() string {
	if path, err := os.Executable(); err == nil {
		return path
	}
	return "kubefan"
}

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
