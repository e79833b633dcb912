package gc_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	engine "github.com/kubefan/kubefan/internal/operator/collector"
)

// dryRun returns what a dry run would do to the world's objects.
func (w *world) dryRun(config *rest.Config, options engine.Options) (actions lines) {
	w.t.Helper()
	options.Config = config
	c, err := engine.New(options)
	must(w.t, err)
	survey, err := c.Survey(w.t.Context())
	must(w.t, err)
	steps, err := survey.DryRun(w.t.Context())
	must(w.t, err)
	for _, s := range steps {
		if name, ours := strings.CutPrefix(s.Object.Name, w.nameOf("")); ours && s.Action != nil {
			actions = append(actions, strings.TrimSpace(fmt.Sprint(s.Action.Verb, " ", name, " ", s.Action.Policy)))
		}
	}
	return actions
}

func TestDryRunReadsAForegroundOwnerOnceAndAllowsForWhatItCannotSee(t *testing.T) {
	w := newWorld(t, "widget", "a widget!", "b widget!")
	w.delete("widget", foreground)
	p := newProxy()
	p.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasSuffix(r.URL.Path, "/secrets") {
			return false
		}
		w.WriteHeader(http.StatusForbidden)
		return true
	})
	got := w.dryRun(p.config(), engine.Options{Resources: worldResources.Resources})
	if want := (lines{"delete a Foreground", "delete b Foreground"}); !slices.Equal(got, want) {
		t.Errorf("would %q, want %q", got, want)
	}
	if n := p.count("GET", "/namespaces/default/widgets"); n != 1 {
		t.Errorf("read the owner %d times", n)
	}
}

func TestDryRunRemovesANamespaceOnlyIfTheCollectorWould(t *testing.T) {
	w := newWorld(t, "a")
	namespaces := admin.CoreV1().Namespaces()
	namespace, err := namespaces.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: w.nameOf("space"), OwnerReferences: []metav1.OwnerReference{w.reference("gadgetghost")},
	}}, metav1.CreateOptions{})
	must(t, err)
	w.patch("a", map[string]any{"ownerReferences": []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: namespace.Name, UID: namespace.UID}}})

	got := w.dryRun(cluster.Admin(), engine.Options{Resources: []string{"namespaces", "configmaps", "gadgets"}})
	if want := (lines{"delete space Background"}); !slices.Equal(got, want) {
		t.Errorf("would %q, want %q", got, want)
	}
	got = w.dryRun(cluster.Admin(), engine.Options{DeleteNamespaces: true})
	if want := (lines{"delete space Background", "release space", "delete a Background"}); !slices.Equal(got, want) {
		t.Errorf("with namespaces, would %q, want %q", got, want)
	}
}
