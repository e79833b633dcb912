package e2e

import (
	"bufio"
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/sandbox"
)

// A kubectl is the real binary, with a kubeconfig and a cache of its own.
type kubectl struct{ home, namespace string }

func newKubectl(t *testing.T, config *rest.Config, namespace string) kubectl {
	t.Helper()
	k := kubectl{home: t.TempDir(), namespace: namespace}
	must(t, sandbox.WriteKubeconfig(filepath.Join(k.home, "kubeconfig"), config))
	return k
}

func (k kubectl) command(t *testing.T, args string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, cluster.Kubectl(), append([]string{"--namespace", k.namespace}, strings.Fields(args)...)...)
	cmd.Env = []string{"HOME=" + k.home, "KUBECONFIG=" + filepath.Join(k.home, "kubeconfig")}
	return cmd
}

func (k kubectl) run(t *testing.T, args, stdin string) (stdout string) {
	t.Helper()
	var out, log strings.Builder
	cmd := k.command(t, args)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &log
	if err := cmd.Run(); err != nil {
		t.Fatalf("kubectl %s: %v\n%s", args, err, log.String())
	}
	return out.String()
}

// watch starts a command that goes on, and returns a function that requires the first words of its next line.
func (k kubectl) watch(t *testing.T, args string, words int) (expectLine func(want string)) {
	t.Helper()
	cmd := k.command(t, args)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	lines := bufio.NewScanner(out)
	return func(want string) {
		t.Helper()
		if lines.Scan(); firstWords(lines.Text(), words) != want {
			t.Fatalf("kubectl %s printed %q, want %q", args, lines.Text(), want)
		}
	}
}

func firstWords(line string, n int) string {
	words := strings.Fields(line)
	return strings.Join(words[:min(n, len(words))], " ")
}

func TestKubectlPrintsTheSame(t *testing.T) {
	t.Parallel()
	direct, through := newKubectl(t, cluster.Admin(), fixtures), newKubectl(t, shared.configFor(cluster.Admin()), fixtures)
	for _, args := range []string{
		"get pods,widgets --output=yaml --chunk-size=2",
		"get pods --field-selector=spec.nodeName=node-a --selector=tier=web --output=json",
		"get clusterroles view edit --show-labels",
		"describe secret a",
		"explain widgets.spec",
	} {
		want := direct.run(t, args, "")
		got := through.run(t, args, "")
		if err := bytesDiffer([]byte(want), []byte(got)); err != nil || got == "" {
			t.Errorf("kubectl %s printed %d bytes: %v", args, len(got), err)
		}
	}
}

func TestKubectlAppliesWatchesAndDeletes(t *testing.T) {
	t.Parallel()
	k := newKubectl(t, shared.configFor(cluster.Admin()), newNamespace(t))
	const manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {step: "
	k.run(t, "apply --filename=-", manifest+"one}")

	var log strings.Builder
	watching := k.command(t, `get configmaps --watch --output-watch-events -v=8 --output=jsonpath={.type},{.object.data.step}{"\n"}`)
	watching.Stderr = &log
	out, err := watching.StdoutPipe()
	must(t, err)
	must(t, watching.Start())
	lines := bufio.NewScanner(out)
	expectLine := func(want string) {
		t.Helper()
		if lines.Scan(); lines.Text() != want {
			t.Errorf("kubectl get --watch printed %q, want %q", lines.Text(), want)
		}
	}

	expectLine("ADDED,one")
	k.run(t, "apply --filename=-", manifest+"two}")
	expectLine("MODIFIED,two")
	k.run(t, "wait configmap/a --for=jsonpath={.data.step}=two", "")
	k.run(t, "delete configmap a", "")
	expectLine("DELETED,two")

	must(t, watching.Process.Kill())
	_ = watching.Wait()
	if !strings.Contains(log.String(), "X-Kubefan-Source: mirror") {
		t.Errorf("kubectl logged no answer from a mirror:\n%.4000s", log.String())
	}
}

func TestKubectlReachesAContainer(t *testing.T) {
	t.Parallel()
	k := newKubectl(t, shared.configFor(cluster.Admin()), startKubeletPod(t).Namespace)

	if got := k.run(t, "logs a", ""); got != "log of main\n" {
		t.Errorf("kubectl logs printed %q", got)
	}

	cmd := k.command(t, "exec --stdin a -- shout")
	cmd.Stdin = strings.NewReader("hello\n")
	got, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 3 || string(got) != "HELLO\n" {
		t.Errorf("kubectl exec printed %q and ended with %v, want HELLO and exit status 3", got, err)
	}
}
