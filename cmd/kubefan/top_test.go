package main

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/gateway"
)

func TestTopShowsAGatewayToThoseWithTheGrantThatItNames(t *testing.T) {
	t.Parallel()
	s := startGateway(t, gateway.Options{Warm: []string{"namespaces"}})
	ns := newNamespace(t, "top")
	account, err := cluster.ServiceAccount(t.Context(), ns.name, "viewer")
	must(t, err)
	u, asViewer := newUser(t, s.config), " --token "+account.BearerToken

	u.run("top"+asViewer).expect(1, "", `a ClusterRole with the rule {nonResourceURLs: ["/kubefan/status"], verbs: ["get"]}`)
	named := metav1.ObjectMeta{Name: ns.name}
	_, err = admin.RbacV1().ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{
		ObjectMeta: named, Rules: []rbacv1.PolicyRule{{NonResourceURLs: []string{status.Path}, Verbs: []string{"get"}}},
	}, metav1.CreateOptions{})
	must(t, err)
	_, err = admin.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: named.Name},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: ns.name, Name: "viewer"}},
	}, metav1.CreateOptions{})
	must(t, err)

	var printed outcome
	eventually(t, func() bool {
		printed = u.run("top -o json" + asViewer)
		return printed.code == 0
	})
	var got status.Status
	if must(t, json.Unmarshal([]byte(printed.stdout), &got)); len(got.Mirrors) == 0 || got.Mirrors[0].Resource != "namespaces.v1" {
		t.Errorf("-o json printed %s, want the mirror of namespaces", printed.stdout)
	}
	if view := u.run("top"); view.code != 0 || !strings.Contains(view.stdout, "\nnamespaces.v1/protobuf ") || strings.Contains(view.stdout, "\x1b") {
		t.Errorf("in a pipe it gave %+v, want the view once and as plain text", view.output)
	}

	u.run("top --tls-server-name other").expect(1, "", "give the gateway's --certificate-authority")
	must(t, s.gateway.Stop())
	u.run("top").expect(1, "", "cannot reach "+s.config.Host)
}

func TestTopNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	u := newUser(t, cluster.Admin())
	u.run("top --gateway default/none").expect(1, "", "is not a kubefan gateway, and has no install default/none")
	u.run("top --gateway none").expect(1, "", "--gateway must be NAMESPACE/NAME")
	u.run("top -o wide").expect(1, "", "--output must be one of json, yaml")
	u.run("top --interval 0").expect(1, "", "--interval must be at least")
}

// isFoundByTop gives the release a second replica, which is the same process, and a third that has not started.
func (r release) isFoundByTop(t *testing.T, running *runningPod) {
	forwardPortsTo(t, running)
	pods := admin.CoreV1().Pods(r.name)
	for _, name := range []string{"twin", "pending"} {
		_, err := pods.Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: running.Labels}, Spec: running.Spec}, metav1.CreateOptions{})
		must(t, err)
	}
	for _, name := range []string{running.Name, "twin"} {
		_, err := pods.Patch(t.Context(), name, types.MergePatchType, []byte(`{"status":{"phase":"Running"}}`), metav1.PatchOptions{}, "status")
		must(t, err)
	}
	ns := newNamespace(t, "late")
	ns.admit(agentPod("early", nil))
	ns.label("true")
	ns.awaitServer(nil, r.published(t)["clusterIP"]+":443")
	ns.admit(agentPod("joined", nil))

	var got struct {
		status.Status
		Replicas []struct {
			Name, Error string
			Status      *status.Status
		}
		Bypassing []struct{ Namespace, Name, Reason string }
	}
	printed := newUser(t, cluster.Admin()).run("top -o json").succeeded()
	must(t, json.Unmarshal([]byte(printed), &got))
	if len(got.Replicas) != 3 || got.Replicas[0].Error != "it is Pending" || got.Replicas[1].Status == nil || got.MemoryLimitBytes != 2*got.Replicas[1].Status.MemoryLimitBytes {
		t.Errorf("want two replicas added up and one that is pending, in %s", printed)
	}
	bypassing := slices.DeleteFunc(got.Bypassing, func(p struct{ Namespace, Name, Reason string }) bool { return p.Namespace != ns.name })
	if len(bypassing) != 1 || bypassing[0].Name != "early" || !strings.Contains(bypassing[0].Reason, "older than its label") {
		t.Errorf("the pods that bypass the gateway are %v, want the one from before the label", bypassing)
	}
}
