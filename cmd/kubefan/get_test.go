package main

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubefan/kubefan/internal/serve/gateway"
)

func TestGetReadsSeveralKindsAndNamespaces(t *testing.T) {
	onBothServers(t, func(t *testing.T, s server) {
		a, b := newNamespace(t, "a"), newNamespace(t, "b")
		a.createPod("web", a.name)
		a.createPod("other", "other")
		b.setConfigMap(b.name, a.name)
		a.setSecret("db", "x")
		b.setSecret("db", "x")
		u, names := newUser(t, s.config), strings.NewReplacer("$a", a.name, "$b", b.name).Replace

		u.run(names("get po,cm,deploy,secret/db,ns/$a -n $a -n $b -l app=$a")).expect(0, names(`NAMESPACE NAME READY STATUS RESTARTS AGE
$a pod/web 0/1 Pending 0

NAMESPACE NAME DATA AGE
$b configmap/$b 0

NAMESPACE NAME TYPE DATA AGE
$a secret/db Opaque 1
$b secret/db Opaque 1

NAME STATUS AGE
namespace/$a Active
`))
		u.run(names("get all,ConfigMap,cm/$b -A -l app=$a --field-selector metadata.namespace=$a -o name")).
			expect(0, names("pod/web\nconfigmap/$b\n"))
		u.run(names("get pod/web,pods,po -n $a,$a -o name")).expect(0, "pod/web\npod/other\n")
		u.run("get deployments.v1.apps").expect(0, "", "found no objects")
	})
}

func TestGetSaysOfAnObjectWhatKubectlDoes(t *testing.T) {
	t.Parallel()
	node, err := admin.CoreV1().Nodes().Create(t.Context(),
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{GenerateName: "cordoned-"}, Spec: corev1.NodeSpec{Unschedulable: true}}, metav1.CreateOptions{})
	must(t, err)
	u := newUser(t, cluster.Admin())
	u.run("get node "+node.Name).expect(0, "NAME STATUS ROLES AGE VERSION\nnode/"+node.Name+" Unknown,SchedulingDisabled <none>\n")
	if wide := u.run("get -o wide node " + node.Name).stdout; !strings.Contains(wide, "INTERNAL-IP") {
		t.Errorf("-o wide printed %q", wide)
	}
}

func TestGetAndWatchReadAView(t *testing.T) {
	t.Parallel()
	s, own, other := startGateway(t, gateway.Options{}), newNamespace(t, "own"), newNamespace(t, "other")
	own.setConfigMap("visible", "web")
	other.setConfigMap("hidden", "web")
	token := " --token " + own.tokenFor(rbacv1.PolicyRule{Verbs: []string{"list", "watch"}, Resources: []string{"configmaps"}})
	u, header, row := newUser(t, s.config), "NAMESPACE NAME DATA AGE", own.name+" configmap/visible 0"

	u.run("get cm --view mine"+token).expect(0, header+"\n"+row+"\n")
	u.run("get cm -o name --view namespaces/kubernetes.io/metadata.name="+other.name).expect(0, "configmap/hidden\n")
	u.run("get cm --view theirs").expect(1, "", `invalid --view: "theirs" is not a view`)
	newUser(t, cluster.Admin()).run("get cm --view mine").expect(1, "", "is not a kubefan gateway")

	w := u.start("watch cm --view mine" + token)
	w.expectLines("EVENT "+header, "ADDED "+row)
	own.setConfigMap("visible", "changed")
	w.expectLines("MODIFIED " + row)
	must(t, admin.RbacV1().RoleBindings(own.name).Delete(t.Context(), "reader", metav1.DeleteOptions{}))
	w.expectLines("DELETED " + row)
	w.interrupt().expect(0, "")
}

func TestGetPrintsWhatItCanAndReportsTheRest(t *testing.T) {
	onBothServers(t, func(t *testing.T, s server) {
		n := newNamespace(t, "partial")
		n.setConfigMap("settings", "web")
		token := n.tokenFor(rbacv1.PolicyRule{Verbs: []string{"get", "list"}, Resources: []string{"configmaps"}})

		newUser(t, s.config).run(fmt.Sprintf("get secrets,cm,cm/absent -o name -n %s --token %s", n.name, token)).
			expect(1, "configmap/settings\n",
				"kubefan: secrets in "+n.name+": secrets is forbidden",
				"kubefan: configmaps/absent in "+n.name+`: configmaps "absent" not found`)
	})
}

func TestGetPrintsServerWarnings(t *testing.T) {
	t.Parallel()
	newUser(t, cluster.Admin()).run("get endpoints -n a,b -o name").expect(0, "", "kubefan: warning: v1 Endpoints is deprecated")
}

func TestShortNameNewerThanTheDiscoveryCacheIsFound(t *testing.T) {
	t.Parallel()
	u := newUser(t, cluster.Admin())
	u.run("get gz").expect(1, "", `the server has no resource type "gz"`)

	_, err := apiextensions.NewForConfigOrDie(cluster.Admin()).ApiextensionsV1().CustomResourceDefinitions().Create(t.Context(),
		&apiextensionsv1.CustomResourceDefinition{
			ObjectMeta: metav1.ObjectMeta{Name: "gizmos.example.com"},
			Spec: apiextensionsv1.CustomResourceDefinitionSpec{
				Group: "example.com", Scope: apiextensionsv1.ClusterScoped,
				Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "Gizmo", Plural: "gizmos", ShortNames: []string{"gz"}},
				Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
					Name: "v1", Served: true, Storage: true,
					Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"}},
				}},
			},
		}, metav1.CreateOptions{})
	must(t, err)
	eventually(t, func() bool {
		_, err := admin.Discovery().ServerResourcesForGroupVersion("example.com/v1")
		return err == nil
	})
	u.run("get gz").expect(0, "", "found no objects")
}

func TestControlCharactersNeverReachTheTerminal(t *testing.T) {
	t.Parallel()
	const name, escaped = "a\x1b[2J\a\x7f\u009b\u202eb", `a\x1b[2J\a\x7f\u009b\u202eb`
	n := newNamespace(t, "controls")
	_, err := admin.RbacV1().Roles(n.name).Create(t.Context(), &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	must(t, err)
	_, err = admin.CoreV1().Events(n.name).Create(t.Context(), &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "e"}, InvolvedObject: corev1.ObjectReference{Namespace: n.name}, Reason: "Odd", Message: name + "\r\n",
	}, metav1.CreateOptions{})
	must(t, err)
	u, in := newUser(t, cluster.Admin()), " -n "+n.name

	role := "role.rbac.authorization.k8s.io/" + escaped + "\n"
	if tables := u.run("get roles,events" + in).stdout; strings.Count(tables, escaped) != 2 || strings.ContainsAny(tables, "\x1b\a\x7f\u009b\u202e") {
		t.Errorf("printed %q", tables)
	}
	u.run("get roles,secret/"+name+" -o name"+in).expect(1, role, "secrets/"+escaped)
	for _, format := range []string{"json", "yaml"} {
		document := u.run("get role " + name + " -o " + format + in).stdout
		var got rbacv1.Role
		must(t, yaml.Unmarshal([]byte(document), &got))
		if got.Name != name || got.Kind != "Role" || got.ManagedFields != nil || strings.ContainsAny(document, "\x1b\a\x7f\u009b\u202e") {
			t.Errorf("-o %s printed %q", format, document)
		}
	}
}

func TestSeveralObjectsArePrintedAsOneList(t *testing.T) {
	t.Parallel()
	document := newUser(t, cluster.Admin()).run("get svc,ns/default -o json --show-managed-fields").stdout
	var list metav1.PartialObjectMetadataList
	must(t, yaml.Unmarshal([]byte(document), &list))
	if list.Kind != "List" || len(list.Items) != 2 || list.Items[0].Kind != "Service" || list.Items[1].ManagedFields == nil {
		t.Errorf("printed %s", document)
	}
}
