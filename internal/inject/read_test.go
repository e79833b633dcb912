package inject

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/kubefan/kubefan/internal/testkit/property"
)

func TestHowAFileWasSavedDoesNotMatter(t *testing.T) {
	o, clean := offline(t), readFile(t, "testdata/agent.yaml")
	want := run(t, o, clean).text
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	must(t, err)
	for name, input := range map[string]string{
		"CRLF":             crlf,
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"byte-order mark":  "\uFEFF" + clean,
		"joined files":     strings.Replace(clean, "---\n", "\uFEFF---\n", 1),
		"UTF-16":           utf16,
		"no final newline": strings.TrimSpace(clean),
		"empty documents":  "---\n\n--- \n" + strings.Replace(clean, "---\n", "...\n---\n---\n", 1) + "---",
	} {
		if diff := cmp.Diff(want, run(t, o, input).text); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestJSONAndListsGiveTheSameObjects(t *testing.T) {
	o, clean := offline(t), readFile(t, "testdata/agent.yaml")
	want, items := objects(t, run(t, o, clean).text), objects(t, clean)
	account, agent := items[0].Object, items[1].Object
	asJSON := func(value any) string {
		text, err := json.MarshalIndent(value, "", "\t")
		must(t, err)
		return strings.NewReplacer("😀", `\ud83d\ude00`, "/", `\/`).Replace(string(text)) + "\n"
	}
	list := map[string]any{"apiVersion": "v1", "kind": "List", "items": []any{account, agent}}
	listYAML, err := yaml.Marshal(list)
	must(t, err)
	untyped := map[string]any{"metadata": agent["metadata"], "spec": agent["spec"]}
	for name, input := range map[string]string{
		"JSON in a row":  asJSON(account) + asJSON(agent),
		"JSON documents": asJSON(account) + "---\n" + asJSON(agent),
		"a JSON List":    asJSON(list),
		"a YAML List":    string(listYAML),
		"a typed list":   asJSON(account) + asJSON(map[string]any{"apiVersion": "apps/v1", "kind": "DaemonSetList", "items": []any{untyped}}),
		"only comments":  "# one\n--- # two\n" + clean + "---\n# three\nnull\n",
	} {
		if diff := cmp.Diff(want, objects(t, run(t, o, input).text)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestABrokenManifestGetsItsFileAndLine(t *testing.T) {
	const before = "# Three lines come first.\n\n---\n"
	for want, input := range map[string]string{
		"9: YAML must be indented with spaces":      pod(oneContainer) + "\thostNetwork: true\n",
		"10: did not find expected key":             pod("containers:", "- name: c", " image: i"),
		"9: did not find expected key":              pod(oneContainer, "- oops", "volumes: []"),
		"8: found unexpected end of stream":         pod(`dnsPolicy: "Default`, oneContainer),
		"8: unknown anchor 'nope' referenced":       pod("containers: *nope"),
		"5: did not find expected <document start>": "  kind: Pod\nspec: {}\n",
		"9: this is not UTF-8":                      pod(oneContainer, "hostname: caf\xe9"),
		"8: expected a list":                        pod("containers: c"),
		"10: expected a list":                       pod("containers:", "- name: c", "  env: {A: b}"),
		"9: expected a mapping":                     pod("containers:", "- c"),
		"8: expected true or false":                 pod("hostNetwork: maybe", oneContainer),
		"10: a volume is already named": pod(oneContainer, "volumes:", "- name: "+volumeName,
			"  projected: {sources: [{serviceAccountToken: {path: other}}, {configMap: {name: kube-root-ca.crt}}]}"),
		"4: this Pod has no spec.containers":                           pod("volumes: []"),
		"4: this Pod has no apiVersion":                                "kind: Pod\n",
		"4: this Pod has no metadata.name":                             "apiVersion: v1\nkind: Pod\nmetadata: {}\n",
		"7: this Job has no spec.template":                             "apiVersion: batch/v1\nkind: Job\nspec:\n  suspend: true\n",
		"4: expected a Kubernetes object":                              "chart not found\n",
		"4: anchor 'a' value contains itself":                          pod("containers: &a [*a]"),
		"9: a volume is already named":                                 pod(oneContainer, "volumes: [{name: "+volumeName+"}]"),
		"7: this is a second kind in one object":                       "apiVersion: v1\nkind: Secret\n" + pod(oneContainer),
		`6: the annotation kubefan.io/inject must`:                     annotated("kubefan.io/inject: disabled"),
		"4: this is Markdown's fence":                                  "```yaml\n" + pod(oneContainer),
		"4: did not find expected node content; if this is a template": "{{- if .Values.on }}\n" + pod(oneContainer),
		"5: mapping values are not allowed in this context; this line or the one before has a no-break": "apiVersion:\u00A0v1\nkind: Pod\n",
		"7: this is not JSON":                    "{\"kind\": \"Secret\"}\n{\n\"kind\": \"Pod\",\n}\n",
		"5: the JSON ends before it is complete": "{\n\"kind\": \"Pod\"\n",
		"6: expected a list":                     "{\"apiVersion\": \"v1\", \"kind\": \"Pod\",\n\"spec\": {\n\"containers\": 3}}",
	} {
		o := offline(t)
		o.Files = []string{"testdata/agent.yaml", writeFile(t, "broken.yaml", before+input)}
		if r, err := try(t, o, ""); err == nil || !strings.HasPrefix(err.Error(), o.Files[1]+":"+want) || r.text != "" {
			t.Errorf("failed with %q after %d bytes, want only broken.yaml:%s", err, len(r.text), want)
		}
	}
}

func TestTheLastOfTwoKeysWins(t *testing.T) {
	o := offline(t)
	twice := pod("hostNetwork: true", "containers: [{name: dropped}]", "containers: [{name: c, image: first, image: i}]", "hostNetwork: false")
	if diff := cmp.Diff(run(t, o, pod(oneContainer, "hostNetwork: false")).text, run(t, o, twice).text); diff != "" {
		t.Error(diff)
	}
}

func TestNullStaysNull(t *testing.T) {
	got := objects(t, run(t, offline(t), pod("containers: [{name: c, resources: , env: }]", "volumes:")).text)[0].Object
	if resources := got["spec"].(map[string]any)["containers"].([]any)[0].(map[string]any)["resources"]; resources != nil {
		t.Errorf("null became %q", resources)
	}
}

func TestAStringSurvivesHoweverItIsWritten(t *testing.T) {
	o := offline(t)
	words := rapid.SampledFrom([]string{"on", "n", "~", "1e3", "0o7", "1:30", "2001-01-01", "<<", "-", "---", "#", ": ", "a", "é", `"`, " ", "  ", "\t", "\n", "\n\n"})
	property.Check(t, func(rt *rapid.T) {
		text := strings.Join(rapid.SliceOfN(words, 0, 6).Draw(rt, "words"), "")
		quoted, err := json.Marshal(text)
		must(rt, err)
		input := `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [{"args": [` + string(quoted) + `]}]}}`
		if header := rapid.SampledFrom([]string{"JSON", "|2", "|2+", ">2", ">2-", ">2+"}).Draw(rt, "style"); header != "JSON" {
			input = pod("containers:", "- args:", "  - "+header, "    "+strings.ReplaceAll(text, "\n", "\n      "))
		}
		r, err := try(t, o, input)
		must(rt, err)
		if got, want := lastPod(rt, r.text).Containers[0].Args[0], lastPod(rt, input).Containers[0].Args[0]; got != want {
			rt.Fatalf("%q became %q", want, got)
		}
	})
}
