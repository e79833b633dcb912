package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kubefan/kubefan/internal/sandbox"
	"github.com/kubefan/kubefan/internal/serve/gateway"
)

func TestKubeconfigReachesAViewWithTheUsersOwnCredentials(t *testing.T) {
	t.Parallel()
	s, own := startGateway(t, gateway.Options{}), newNamespace(t, "own")
	own.setConfigMap("visible", "web")
	tenant := cluster.Anonymous()
	tenant.BearerToken = own.tokenFor(rbacv1.PolicyRule{Verbs: []string{"list"}, Resources: []string{"configmaps"}})
	u := newUser(t, tenant)
	file, printed, ca := filepath.Join(u.home, "kubeconfig"), filepath.Join(u.home, "printed"), s.gateway.CAFile()
	before, err := os.ReadFile(file)
	must(t, err)
	command := "kubeconfig --view mine --gateway " + strings.TrimPrefix(s.config.Host, "https://") + " --gateway-ca " + ca

	made := u.run(command)
	made.expect(0, normalize(made.stdout))
	must(t, os.WriteFile(printed, []byte(made.stdout), 0o600))
	u.run("get cm -A -o name --kubeconfig "+printed).expect(0, "configmap/visible\n")
	if after, err := os.ReadFile(file); err != nil || !bytes.Equal(before, after) {
		t.Errorf("printing changed the user's kubeconfig to %s (%v)", after, err)
	}

	for range 2 {
		u.run(command+" --add-context mine").expect(0, "", `added the context "mine"`)
	}
	u.run("get cm -A -o name --context mine").expect(0, "configmap/visible\n")
	u.run("get cm -A -o name").expect(1, "", "forbidden")
	u.run(command+" --add-context "+sandbox.KubeconfigName).expect(1, "", "already has a context")

	u.run("kubeconfig --view mine --add-context direct").expect(0, "", "is not a kubefan gateway", "added the context")
	u.run("kubeconfig --view namespaces/").expect(1, "", "lacks a label selector")
	u.run("kubeconfig --gateway http://example.com").expect(1, "", "not the https URL")
	u.run("kubeconfig --gateway-ca "+file).expect(1, "", "takes certificates in PEM")
	u.run("kubeconfig --context absent").expect(1, "", "absent")
}
