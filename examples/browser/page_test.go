//go:build browser

package browser

import (
	"flag"
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

var screenshotFile = flag.String("screenshot", "", "save a PNG of the page at this absolute path")

const markup = `<img src=x onerror='window.injected=true'><b>bold</b>`

func TestSameOriginPageFollowsObjectsUntilUnsubscribed(t *testing.T) {
	g := startGateway(t, gateway.Options{})
	site := servePageWith(t, g)
	shop := newTenant(t, "shop")
	shop.set("checkout", "one")
	shop.set("search", "one")

	tab := openTab(t, site.URL, site.Certificate())
	tab.submit("#connect", fields{"token": shop.token})
	tab.awaitText("#socket-status", "Connected")
	tab.submit("#subscribe", fields{"resource": "configmaps", "namespace": "shop", "labelSelector": "app=web"})
	tab.awaitText("section", "Live, 2 objects")
	tab.submit("#subscribe", fields{"objectName": "checkout", "labelSelector": ""})
	tab.awaitText("section:nth-child(2)", "Live, 1 object")

	shop.set("banner", "one")
	tab.awaitText("section", "shop/banner")
	must(t, admin.CoreV1().ConfigMaps("shop").Delete(t.Context(), "search", metav1.DeleteOptions{}))
	tab.awaitText("section", "Live, 2 objects")
	tab.await(`!document.body.textContent.includes("shop/search")`)

	shop.set("checkout", markup)
	tab.awaitText("section:nth-child(2) pre", markup)
	tab.submit("#subscribe", fields{"resource": "secrets", "objectName": "<b>db"})
	tab.awaitText("section:nth-child(3) [role=status]", `secrets "<b>db" is forbidden`)
	if tab.evaluate(`document.querySelector("img, b") !== null || "injected" in window`) != false {
		t.Error("cluster data was parsed as markup")
	}
	if *screenshotFile != "" {
		tab.click("section:nth-child(2) summary")
		must(t, os.WriteFile(*screenshotFile, tab.screenshot(), 0o600))
	}

	served := g.Stats().WatchesServed
	tab.click("section button")
	eventually(t, "the gateway has closed the channel", func() bool { return g.Stats().WatchesServed == served-1 })
	shop.set("checkout", "still live")
	tab.awaitText("section pre", "still live")
	tab.await(`!document.body.textContent.includes("shop/banner")`)
}

func TestListedOriginIsServedAndOutlastsARestart(t *testing.T) {
	site := servePage(t)
	options := gateway.Options{Options: host.Options{CertDir: t.TempDir()}, CORSAllowedOrigins: []string{site.URL}}
	g := startGateway(t, options)
	listed := newTenant(t, "listed")
	listed.set("before", "one")

	tab := openTab(t, site.URL, g.certificates...)
	tab.submit("#connect", fields{"gateway": g.URL(), "token": "not a token"})
	tab.awaitText("#socket-status", "Cannot connect")
	tab.submit("#connect", fields{"token": listed.token})
	tab.awaitText("#socket-status", "Connected")
	tab.submit("#subscribe", fields{"resource": "configmaps", "namespace": "listed"})
	tab.awaitText("section", "listed/before")

	must(t, g.Stop())
	tab.awaitText("section", "Not live")
	must(t, admin.CoreV1().ConfigMaps("listed").Delete(t.Context(), "before", metav1.DeleteOptions{}))
	listed.set("after", "one")
	options.SecurePort = g.Port()
	startGateway(t, options)
	tab.awaitText("section", "listed/after")
	tab.awaitText("section", "Live, 1 object")
}

func TestUnlistedOriginIsRefused(t *testing.T) {
	listed, unlisted := servePage(t), servePage(t)
	g := startGateway(t, gateway.Options{CORSAllowedOrigins: []string{listed.URL}})
	form := fields{"gateway": g.URL(), "token": newTenant(t, "unlisted").token}

	// The page cannot learn the cause, so show that only the origin makes the difference.
	for origin, want := range map[string]string{listed.URL: "Connected", unlisted.URL: "--cors-allowed-origins lists " + unlisted.URL} {
		tab := openTab(t, origin, g.certificates...)
		tab.submit("#connect", form)
		tab.awaitText("#socket-status", want)
	}
}

type fields map[string]string

// submit fills in some of a form's fields and presses its button.
func (tab *tab) submit(form string, fields fields) {
	tab.t.Helper()
	for name, value := range fields {
		tab.evaluate(fmt.Sprintf("document.querySelector(%q).elements[%q].value = %q", form, name, value))
	}
	tab.click(form + " button")
}

func (tab *tab) click(selector string) {
	tab.t.Helper()
	tab.evaluate(fmt.Sprintf("document.querySelector(%q).click()", selector))
}

// awaitText waits until the first element that selector finds contains text.
func (tab *tab) awaitText(selector, text string) {
	tab.t.Helper()
	tab.await(fmt.Sprintf("document.querySelector(%q)?.textContent.includes(%q)", selector, text))
}

// A tenant is a namespace, and a token that may watch only its config maps.
type tenant struct {
	t                *testing.T
	namespace, token string
}

func newTenant(t *testing.T, namespace string) *tenant {
	t.Helper()
	ctx, viewer := t.Context(), metav1.ObjectMeta{Name: "viewer"}
	_, err := admin.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	must(t, err)
	_, err = admin.RbacV1().Roles(namespace).Create(ctx, &rbacv1.Role{
		ObjectMeta: viewer,
		Rules:      []rbacv1.PolicyRule{{Verbs: []string{"watch"}, APIGroups: []string{""}, Resources: []string{"configmaps"}}},
	}, metav1.CreateOptions{})
	must(t, err)
	_, err = admin.RbacV1().RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: viewer,
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: viewer.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: viewer.Name}},
	}, metav1.CreateOptions{})
	must(t, err)
	account, err := cluster.ServiceAccount(ctx, namespace, viewer.Name)
	must(t, err)
	return &tenant{t: t, namespace: namespace, token: account.BearerToken}
}

// set creates or changes a config map.
func (n *tenant) set(name, value string) {
	n.t.Helper()
	configMap := corev1apply.ConfigMap(name, n.namespace).WithLabels(map[string]string{"app": "web"}).WithData(map[string]string{"value": value})
	_, err := admin.CoreV1().ConfigMaps(n.namespace).Apply(n.t.Context(), configMap, metav1.ApplyOptions{FieldManager: "test"})
	must(n.t, err)
}
