package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestWatchFollowsSeveralKindsAndNamespacesUntilInterrupted(t *testing.T) {
	onBothServers(t, func(t *testing.T, s server) {
		a, b := newNamespace(t, "a"), newNamespace(t, "b")
		a.createPod("web", "web")
		a.setSecret("db", "one")
		names := strings.NewReplacer("$a", a.name, "$b", b.name).Replace

		w := newUser(t, s.config).start(names("watch pods,cm,secret/db -n $a -n $b -l app=web"))
		w.expectLines("EVENT NAMESPACE NAME READY STATUS RESTARTS AGE", names("ADDED $a pod/web 0/1 Pending 0"))
		w.expectLines("", "EVENT NAMESPACE NAME TYPE DATA AGE", names("ADDED $a secret/db Opaque 1"))
		w.expectMessage(names("secrets/db in $b does not exist; waiting"))

		a.setConfigMap("unselected", "other")
		a.setSecret("unnamed", "one")
		a.setSecret("db", "two")
		b.setSecret("db", "one")
		b.setConfigMap("settings", "web")
		w.expectLines(names("MODIFIED $a secret/db Opaque 1"), names("ADDED $b secret/db Opaque 1"),
			"", "EVENT NAMESPACE NAME DATA AGE", names("ADDED $b configmap/settings 0"))
		b.setConfigMap("settings", "other")
		w.expectLines(names("DELETED $b configmap/settings 0"))

		w.interrupt().expect(0, "")
	})
}

func TestWatchGoesOnWithWhatIsAllowed(t *testing.T) {
	onBothServers(t, func(t *testing.T, s server) {
		n := newNamespace(t, "partial")
		n.setSecret("db", "one")
		token := n.tokenFor(rbacv1.PolicyRule{Verbs: []string{"get", "watch"}, Resources: []string{"secrets"}, ResourceNames: []string{"db"}})
		u, flags := newUser(t, s.config), fmt.Sprintf(" -o name -n %s --token %s", n.name, token)

		w := u.start("watch pods,secret/db" + flags)
		w.expectLines("secret/db")
		w.expectMessage("pods is forbidden")
		n.setSecret("db", "two")
		w.expectLines("secret/db")
		w.interrupt().expect(1, "")

		u.run("watch pods"+flags).expect(1, "", "pods is forbidden")
	})
}

func TestWatchEndsWhenAccessIsRevoked(t *testing.T) {
	t.Parallel()
	s, n := startGateway(t, gateway.Options{}), newNamespace(t, "revoked")
	token := n.tokenFor(rbacv1.PolicyRule{Verbs: []string{"list", "watch"}, Resources: []string{"secrets"}})
	w := newUser(t, s.config).start(fmt.Sprintf("watch secrets -n %s --token %s", n.name, token))
	eventually(t, func() bool { return s.gateway.Stats().WatchesServed == 1 })

	must(t, admin.RbacV1().RoleBindings(n.name).Delete(t.Context(), "reader", metav1.DeleteOptions{}))
	w.wait().expect(1, "", "forbidden")
}

func TestWatchStreamsDocumentsAndEndsQuietlyWithItsPipe(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"json", "yaml"} {
		n := newNamespace(t, format)
		n.setSecret("db", "one")
		w := newUser(t, cluster.Admin()).start(fmt.Sprintf("watch secrets -n %s -o %s --output-watch-events", n.name, format))
		_, err := w.stdout.Peek(1)
		must(t, err)
		// A YAML document is known to be complete only when the next one starts.
		n.setSecret("db", "two")
		n.setSecret("db", "three")

		decoder := yaml.NewYAMLOrJSONDecoder(w.stdout, 16)
		for _, want := range []string{"ADDED", "MODIFIED"} {
			var event struct {
				Type   string
				Object metav1.PartialObjectMetadata
			}
			must(t, decoder.Decode(&event))
			if event.Type != want || event.Object.Kind != "Secret" || event.Object.Name != "db" {
				t.Errorf("-o %s printed %+v, want %s secret/db", format, event, want)
			}
		}

		must(t, w.stdoutPipe.Close())
		n.setSecret("db", "four")
		if got := w.wait(); got.stderr != "" || w.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGPIPE {
			t.Errorf("with its pipe closed, it ended with %v and said %q", w.cmd.ProcessState, got.stderr)
		}
	}
}

// The tests that compact etcd are not parallel, as that would expire the others' watches.

func TestWatchReportsWhatChangedWhileItsGatewayWasAway(t *testing.T) {
	options := gateway.Options{Options: host.Options{CertDir: t.TempDir()}}
	s, n := startGateway(t, options), newNamespace(t, "away")
	w := watchBeforeGap(n, s.config)
	n.setConfigMap("changed", "live")
	w.expectLines("MODIFIED configmap/changed")

	must(t, s.gateway.Stop())
	w.expectMessage("connection refused; trying again")
	makeGap(n)
	options.SecurePort = s.gateway.Port()
	startGateway(t, options)

	w.expectMessage("connected again")
	expectGapClosed(n, w)
}

func TestWatchReportsWhatChangedBeforeKubeAPIServerAnswered410(t *testing.T) {
	n := newNamespace(t, "expired")
	config, release := holdWatches(t)
	w := watchBeforeGap(n, config)
	makeGap(n)
	release()
	expectGapClosed(n, w)
}

func TestNamedObjectDeletedBeforeItsWatchOpensIsReported(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, "named")
	n.setConfigMap("brief", "one")
	config, release := holdWatches(t)
	w := newUser(t, config).start("watch cm/brief -o name --output-watch-events -n " + n.name)
	w.expectLines("ADDED configmap/brief")
	n.deleteConfigMap("brief")
	release()
	w.expectLines("DELETED configmap/brief")
}

func watchBeforeGap(n namespace, config *rest.Config) *process {
	n.t.Helper()
	var lines []string
	for _, name := range []string{"changed", "deleted", "replaced", "untouched"} {
		n.setConfigMap(name, "one")
		lines = append(lines, "ADDED configmap/"+name)
	}
	w := newUser(n.t, config).start("watch cm -o name --output-watch-events -n " + n.name)
	w.expectLines(lines...)
	return w
}

// makeGap changes config maps, and has etcd forget how.
func makeGap(n namespace) {
	n.t.Helper()
	n.setConfigMap("changed", "two")
	n.deleteConfigMap("deleted")
	n.deleteConfigMap("replaced")
	n.setConfigMap("replaced", "one")
	n.setConfigMap("created", "one")
	must(n.t, cluster.CompactEtcd(n.t.Context()))
}

func expectGapClosed(n namespace, w *process) {
	n.t.Helper()
	w.expectMessage("changes in between are merged")
	w.expectLines("MODIFIED configmap/changed", "ADDED configmap/created", "DELETED configmap/replaced")
	w.expectLines("ADDED configmap/replaced", "DELETED configmap/deleted")
	n.setConfigMap("later", "one")
	w.expectLines("ADDED configmap/later")
	w.interrupt().expect(0, "")
}

// holdWatches returns a configuration whose watches do not reach kube-apiserver until release.
func holdWatches(t *testing.T) (_ *rest.Config, release func()) {
	t.Helper()
	p := &proxy.Proxy{}
	return p.Serve(t, cluster.Admin()), p.Hold(proxy.IsWatch)
}
