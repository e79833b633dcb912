package e2e

import (
	"bufio"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestViewsTableOfPodsSaysWhatKubeAPIServersDoes(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	const (
		running  = `"ready":true,"started":true,"state":{"running":{}}`
		done     = `"state":{"terminated":{"exitCode":0,"reason":"Completed"}}`
		crashing = `"restartCount":3,"state":{"waiting":{"reason":"CrashLoopBackOff"}}`
		waiting  = `"state":{"waiting":{"reason":"PodInitializing"}}`
	)
	statusOf := func(phase, setup, sidecar, main string) string {
		return `"phase":"` + phase + `","initContainerStatuses":[{"name":"setup",` + setup + `},{"name":"sidecar",` + sidecar + `}],` +
			`"containerStatuses":[{"name":"main",` + main + `}]`
	}
	for name, status := range map[string]string{
		"initializing":   statusOf("Pending", `"state":{"running":{}}`, waiting, waiting),
		"setup-crashing": statusOf("Pending", crashing, waiting, waiting),
		"sidecar-slow":   statusOf("Pending", `"restartCount":2,`+done, waiting, waiting),
		"running":        statusOf("Running", `"restartCount":2,`+done, `"restartCount":1,`+running, running),
		"crashing":       statusOf("Running", done, running, crashing),
		"killed":         statusOf("Running", done, running, `"state":{"terminated":{"exitCode":137,"signal":9}}`),
		"sidecar-down":   statusOf("Running", done, crashing, running) + `,"conditions":[{"type":"Initialized","status":"True"}]`,
		"completed":      statusOf("Succeeded", done, done, done),
		"evicted":        `"phase":"Failed","reason":"Evicted"`,
		"terminating":    statusOf("Running", done, running, running),
	} {
		p := pod(s.namespace, name, s.node)
		p.Spec.InitContainers = []corev1.Container{
			{Name: "setup", Image: "example"},
			{Name: "sidecar", Image: "example", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
		}
		must(t, admin.Status().Patch(t.Context(), create(t, p), client.RawPatch(types.MergePatchType, []byte(`{"status":{`+status+`}}`))))
		if name == "terminating" {
			must(t, admin.Delete(t.Context(), p))
		}
	}

	r := listOf(corePath(s.namespace, "pods"), "fieldSelector=spec.nodeName="+s.node).withHeader("Accept", acceptRows)
	want, got := connect(t, cluster.Admin()).do(t, r).expectStatus(t, http.StatusOK).body, s.view(t).listed(t, r)
	for _, query := range []string{
		"[kind,apiVersion]", "columnDefinitions.#.[name,type,format]|[0,1,2,3,4]",
		"rows.#.cells.[0,1,2,3]", "rows.#.object.[kind,apiVersion,metadata.uid]",
	} {
		if got, want := got.query(query), want.query(query); got != want {
			t.Errorf("%s:\n got %s\nwant %s", query, got, want)
		}
	}
}

func TestViewsTableIncludesWhatIsAskedOfEachObject(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	table := getOf(corePath(s.namespace, "secrets/here")).withHeader("Accept", acceptRows)

	answers := s.view(t).doAtOnce(t, table, table.with("includeObject=Object"), table.with("includeObject=None"), table.with("includeObject=More"))

	for i, kind := range []string{"PartialObjectMetadata", "Secret", ""} {
		body := answers[i].body
		if body.query("columnDefinitions.#.name") != `["Name","Age"]` || body.query("rows.0.cells.0") != "here" || body.query("rows.0.object.kind") != kind {
			t.Errorf("got %s, want a Table of a name and an age with an object of the kind %q", answers[i], kind)
		}
	}
	answers[3].expectStatus(t, http.StatusBadRequest)
}

func TestKubectlGetsAndWatchesAView(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	k := newKubectl(t, shared.viewFor(s.kubelet(t), "self"), s.namespace)
	firstWords := func(line string, n int) string {
		words := strings.Fields(line)
		return strings.Join(words[:min(n, len(words))], " ")
	}

	var rows []string
	for line := range strings.Lines(k.run(t, "get pods,secrets --all-namespaces --no-headers", "")) {
		rows = append(rows, firstWords(line, 2))
	}
	if want := []string{s.namespace + " pod/here", s.namespace + " secret/here"}; !slices.Equal(rows, want) {
		t.Errorf("kubectl get printed %q, want %q", rows, want)
	}

	watching := k.command(t, "get secrets --watch --output-watch-events")
	out, err := watching.StdoutPipe()
	must(t, err)
	must(t, watching.Start())
	lines := bufio.NewScanner(out)
	expectLine := func(want string) {
		t.Helper()
		if lines.Scan(); firstWords(lines.Text(), 2) != want {
			t.Errorf("kubectl get --watch printed %q, want %q", lines.Text(), want)
		}
	}
	expectLine("EVENT NAME")
	expectLine("ADDED here")
	remove(t, s.addPod(t, "brief", "there"))
	expectLine("ADDED there")
	expectLine("DELETED there")
	must(t, watching.Process.Kill())
	_ = watching.Wait()
}
