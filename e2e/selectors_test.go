package e2e

import (
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/fields"
)

func TestLabelSelectorsSelectAlike(t *testing.T) {
	p := asAdmin(t)
	eachForm(t, mirroredForms, func(t *testing.T, path string, f form) {
		for selector, want := range map[string]string{
			"":                      "a b c d",
			"tier=web":              "a",
			"tier==db":              "b",
			"tier=":                 "d",
			"tier=absent":           "",
			"tier!=web":             "b c d",
			"tier!=":                "a b c",
			"tier":                  "a b d",
			"!tier":                 "c",
			"tier in (web, db)":     "a b",
			"tier in (web,web,)":    "a d",
			"tier notin (web, db)":  "c d",
			"rank>1":                "b",
			"rank<5":                "a",
			"tier>1":                "",
			"example.com/owner=ann": "d",
			"tier=web,rank=1":       "a",
			"tier=web,rank=5":       "",
			"tier=web,tier=db":      "",
			"tier,!rank":            "d",
		} {
			param := "labelSelector=" + selector
			p.same(t, listOf(path, anyVersion, param).in(f), fromMirror).body.expectNames(t, strings.Fields(want)...)
			p.watch(t, streamingListOf(path, anyVersion, param).in(f), fromMirror).sameState(t)
		}
	})
}

// fieldSelectors holds every field label that kube-apiserver accepts, each with
// a value that some fixtures have and others lack.
var fieldSelectors = map[string][]string{
	"/api/v1/pods": {
		"metadata.name=a", "metadata.namespace=fixtures",
		"spec.nodeName=node-a", "spec.nodeName=", "spec.host=node-b", "spec.restartPolicy=Never",
		"spec.schedulerName=other", "spec.serviceAccountName=builder", "spec.hostNetwork=true", "spec.hostNetwork=false",
		"status.phase=Running", "status.podIP=192.0.2.1", "status.podIP=", "status.nominatedNodeName=node-b",
	},
	"/api/v1/nodes":                  {"metadata.name=node-a", "spec.unschedulable=true", "spec.unschedulable=false"},
	"/api/v1/namespaces":             {"metadata.name=fixtures", "status.phase=Terminating"},
	"/api/v1/secrets":                {"type=Opaque", "type=example.com/custom"},
	"/api/v1/services":               {"spec.clusterIP=None", "spec.clusterIP=", "spec.type=ExternalName"},
	"/api/v1/replicationcontrollers": {"status.replicas=300", "status.replicas=0"},
	"/api/v1/events": {
		"involvedObject.kind=Pod", "involvedObject.namespace=fixtures", "involvedObject.name=a", "involvedObject.uid=a",
		"involvedObject.apiVersion=apps/v1", "involvedObject.resourceVersion=7", "involvedObject.fieldPath=spec",
		"reason=Started", "type=Warning", "reportingComponent=example.com/operator", "source=kubelet", "source=example.com/operator",
	},
	"/apis/events.k8s.io/v1/events": {
		"regarding.kind=Pod", "regarding.namespace=fixtures", "regarding.name=a", "regarding.uid=a",
		"regarding.apiVersion=apps/v1", "regarding.resourceVersion=7", "regarding.fieldPath=spec",
		"reason=Started", "type=Warning", "reportingController=example.com/operator",
	},
	"/apis/batch/v1/jobs": {"status.successful=1", "status.successful=0"},
	"/apis/certificates.k8s.io/v1/certificatesigningrequests": {"spec.signerName=example.com/a"},
	"/apis/certificates.k8s.io/v1/clustertrustbundles":        {"spec.signerName=example.com/a", "spec.signerName="},
	"/apis/certificates.k8s.io/v1/podcertificaterequests":     {"spec.signerName=example.com/a", "spec.podName=b", "spec.nodeName=node-a"},
	"/apis/resource.k8s.io/v1/resourceslices": {
		"spec.nodeName=node-a", "spec.nodeName=", "spec.driver=b.example.com", "spec.pool.name=a",
	},
	"/api/v1/configmaps": {"metadata.name=a", "metadata.namespace=fixtures-b"},
	"/apis/fixtures.example.com/v1/widgets": {
		"metadata.name=a", "metadata.namespace=fixtures-b",
		"spec.color=red", "spec.color=", "spec.color=" + fields.EscapeValue(`blue, <&> = "é"`),
		"spec.size=3", "spec.size=9007199254740993", "spec.size=",
		"spec.shiny=true", "spec.shiny=false", "spec.shiny=", "spec.maker.name=acme",
	},
	"/apis/fixtures.example.com/v1beta1/widgets": {"spec.shape=round"},
	"/apis/fixtures.example.com/v1/planets":      {"metadata.name=mars"},
}

func TestFieldSelectorsSelectAlike(t *testing.T) {
	p := asAdmin(t)
	for path, selectors := range fieldSelectors {
		t.Run(strings.TrimPrefix(path, "/"), func(t *testing.T) {
			t.Parallel()
			for _, equal := range selectors {
				for _, f := range mirroredForms {
					from := sourceOf(path, f)
					if strings.Contains(path, customDomain) && f == metadataProtobuf && strings.HasPrefix(equal, "spec.") {
						from = fromEither // this mirror holds no spec
					}
					for _, selector := range []string{equal, strings.Replace(equal, "=", "!=", 1)} {
						got := p.same(t, listOf(path, anyVersion, "fieldSelector="+selector).in(f), from)
						if len(got.body.keys()) == 0 {
							t.Errorf("no fixture matches %s: %s", selector, got)
						}
					}
					p.watch(t, streamingListOf(path, anyVersion, "fieldSelector="+equal).in(f), from).sameState(t)
				}
			}
		})
	}
}

func TestFieldSelectorsKeepTheirOddities(t *testing.T) {
	p := asAdmin(t)
	for _, tc := range []struct{ name, path, fields, labels, want string }{
		{"podIPs never matches an address", fixturePods, "status.podIPs=192.0.2.1", "", ""},
		{"podIPs is always empty", fixturePods, "status.podIPs=", "", "a b c"},
		{"podIP is only the first address", fixturePods, "status.podIP=2001:db8::1", "", ""},
		{"a boolean has one spelling", fixturePods, "spec.hostNetwork=True", "", ""},
		{"double equals", fixturePods, "spec.nodeName==node-a", "", "a"},
		{"terms are joined by and", fixturePods, "spec.nodeName!=,status.phase!=Succeeded", "", "a"},
		{"a label and its alias disagree", fixturePods, "spec.nodeName=node-a,spec.host=node-b", "", ""},
		{"two names", fixturePods, "metadata.name=a,metadata.name=b", "", ""},
		{"an empty name", fixturePods, "metadata.name=", "", ""},
		{"another namespace than the path's", fixturePods, "metadata.namespace=fixtures-b", "", ""},
		{"an empty namespace", "/api/v1/pods", "metadata.namespace=", "", ""},
		{"a name and a namespace", "/api/v1/pods", "metadata.name=a,metadata.namespace=fixtures", "", "a"},
		{"a node and a label", "/api/v1/pods", "spec.nodeName=node-a", "tier=web", "a"},
		{"a name and a label that it lacks", fixturePods, "metadata.name=b", "tier=web", ""},
		{"cluster-scoped objects have an empty namespace", "/api/v1/persistentvolumes", "metadata.namespace=", "", "a"},
		{"cluster-scoped objects are in no namespace", "/api/v1/persistentvolumes", "metadata.namespace=fixtures", "", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			for _, f := range mirroredForms {
				selectors := []string{anyVersion, "fieldSelector=" + tc.fields, "labelSelector=" + tc.labels}
				p.same(t, listOf(tc.path, selectors...).in(f), fromMirror).body.expectNames(t, strings.Fields(tc.want)...)
				p.watch(t, streamingListOf(tc.path, selectors...).in(f), fromMirror).sameState(t)
			}
		})
	}
}

func TestUnsupportedFieldLabelsAreRefusedAlike(t *testing.T) {
	p := asAdmin(t)
	for path, labels := range map[string][]string{
		"/api/v1/pods":              {"spec.priority", "metadata.uid"},
		"/api/v1/configmaps":        {"type"},
		"/api/v1/nodes":             {"metadata.namespace"},
		"/api/v1/namespaces":        {"metadata.namespace", "name"},
		"/api/v1/persistentvolumes": {"name"},
		"/apis/apps/v1/replicasets": {"status.replicas"},
		"/apis/batch/v1/jobs":       {"status.succeeded"},
		"/apis/certificates.k8s.io/v1/certificatesigningrequests": {"metadata.namespace"},
		"/apis/certificates.k8s.io/v1/clustertrustbundles":        {"metadata.namespace"},
		"/apis/certificates.k8s.io/v1/podcertificaterequests":     {"metadata.namespace"},
		"/apis/resource.k8s.io/v1/resourceslices":                 {"metadata.namespace"},
		"/apis/fixtures.example.com/v1/widgets":                   {"spec.shape"},
		"/apis/fixtures.example.com/v1beta1/widgets":              {"spec.color"},
		"/apis/fixtures.example.com/v1/planets":                   {"metadata.namespace"},
	} {
		for _, label := range labels {
			selector := "fieldSelector=" + label + "=x"
			p.same(t, listOf(path, anyVersion, selector), fromUpstream).expectStatus(t, http.StatusBadRequest)
			p.watch(t, watchOf(path, anyVersion, selector), fromUpstream).gateway.expectStatus(t, http.StatusBadRequest)
		}
	}
}
