package inject

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"
)

type keyPair struct{ certificate, key string }

// authorityPEM is the gateway's, and then the cluster's.
var authorityPEM = sync.OnceValue(func() (pairs [2]keyPair) {
	for i := range pairs {
		chain, key, err := certutil.GenerateSelfSignedCertKey("localhost", nil, nil)
		if err != nil {
			panic(err)
		}
		pairs[i] = keyPair{string(chain), string(key)}
	}
	return pairs
})

// A tester is a *testing.T or a *rapid.T.
type tester interface {
	Helper()
	Fatal(...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func readFile(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

// offline returns options with which there is no cluster to ask.
func offline(t *testing.T) Options {
	t.Setenv(hostVariable, "") // or in a pod, its cluster would be asked
	return Options{
		Kubeconfig:    writeFile(t, "kubeconfig", ""),
		GatewayCAFile: writeFile(t, "gateway.crt", authorityPEM()[0].certificate),
		ClusterCAFile: writeFile(t, "cluster.crt", authorityPEM()[1].certificate),
	}
}

type result struct {
	text     string
	warnings []string
}

func try(t *testing.T, o Options, input string) (r result, err error) {
	var out strings.Builder
	o.In, o.Out, o.Warn = strings.NewReader(input), &out, func(message string) { r.warnings = append(r.warnings, message) }
	err = Run(t.Context(), o)
	r.text = out.String()
	return r, err
}

// run also checks that a second run changes nothing.
func run(t *testing.T, o Options, input string) result {
	t.Helper()
	r, err := try(t, o, input)
	must(t, err)
	o.Files = nil
	if again, err := try(t, o, r.text); err != nil || again.text != r.text {
		t.Errorf("a second run turned\n%s\ninto\n%s%v", r.text, again.text, err)
	}
	return r
}

func (r result) expectWarnings(t *testing.T, want ...string) {
	t.Helper()
	if !slices.EqualFunc(r.warnings, want, strings.Contains) {
		t.Errorf("warned %q, want %q", r.warnings, want)
	}
}

// objects reads text as kubectl does.
func objects(t tester, text string) (all []unstructured.Unstructured) {
	t.Helper()
	for reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text))); ; {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return all
		}
		must(t, err)
		var object map[string]any
		must(t, yaml.UnmarshalStrict(document, &object))
		if object != nil {
			all = append(all, unstructured.Unstructured{Object: object})
		}
	}
}

// lastPod returns the spec of the pods that the last document makes.
func lastPod(t tester, text string) (spec corev1.PodSpec) {
	t.Helper()
	all := objects(t, text)
	last := all[len(all)-1]
	fields, _, err := unstructured.NestedMap(last.Object, slices.Concat(templatePath(last.GetAPIVersion(), last.GetKind()), []string{"spec"})...)
	must(t, err)
	must(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(fields, &spec, true))
	return spec
}

// pod returns a Pod, with the lines of its spec from line 5.
func pod(spec ...string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  " + strings.Join(spec, "\n  ") + "\n"
}

const oneContainer = "containers: [{name: c, image: i}]"

func annotated(annotation string) string {
	return strings.Replace(pod(oneContainer), "name: p", "name: p, annotations: {"+annotation+"}", 1)
}

// serverOf returns HOST:PORT, or ":" for a container that has neither variable.
func serverOf(c corev1.Container) string {
	env := map[string]string{}
	for _, v := range c.Env {
		env[v.Name] = v.Value
	}
	return env[hostVariable] + ":" + env[portVariable]
}

const defaultServer = "kubefan.kubefan.svc:443"

// variableOf returns the value of a container's variable, or "".
func variableOf(c corev1.Container, name string) string {
	if i := slices.IndexFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == name }); i >= 0 {
		return c.Env[i].Value
	}
	return ""
}

// bundleFile is the source that a volume has for ca.crt.
var bundleFile = corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{
	Items: []corev1.DownwardAPIVolumeFile{{Path: "ca.crt", FieldRef: &corev1.ObjectFieldSelector{FieldPath: bundleFieldPath}}},
}}
