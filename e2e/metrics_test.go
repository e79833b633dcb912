package e2e

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"regexp"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/serve/node"
)

const (
	alertsFile    = "../charts/kubefan/files/alerts.yaml"
	dashboardFile = "../charts/kubefan/files/dashboard.json"
	manualFile    = "../docs/monitoring.md"
)

var (
	namedMetric  = regexp.MustCompile(`\b((?:kubefan|process|go)_\w+)`)
	servedMetric = regexp.MustCompile(`(?m)^# TYPE (\w+)`)
	ownMetric    = regexp.MustCompile(`(?m)^# TYPE (kubefan_\w+)`)
	alertName    = regexp.MustCompile(`\b(Kubefan[A-Z]\w+)`)
)

func namesIn(text []byte, pattern *regexp.Regexp) sets.Set[string] {
	names := sets.New[string]()
	for _, match := range pattern.FindAllSubmatch(text, -1) {
		names.Insert(string(match[1]))
	}
	return names
}

func contentOf(t *testing.T, file string) []byte {
	t.Helper()
	content, err := os.ReadFile(file)
	must(t, err)
	return content
}

func TestAlertsDashboardAndManualNameOnlyMetricsThatExist(t *testing.T) {
	t.Parallel()
	// One resource is mirrored and another refused, since each has metrics of its own.
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: gatewayIdentity(t, allow("list,watch", "configmaps"))}})
	e := connect(t, g.configFor(cluster.Admin()))
	for _, resource := range []string{"configmaps", "secrets"} {
		e.do(t, listOf(corePath("default", resource))).expectStatus(t, http.StatusOK)
	}
	var scraped []byte
	for _, target := range []*endpoint{e, site{node: uniqueName("node")}.startNodeAPI(t, cluster.Admin(), node.Options{}).as(t, cluster.Admin())} {
		scraped = append(scraped, target.do(t, getOf("/kubefan/metrics")).expectStatus(t, http.StatusOK).body...)
	}

	for _, file := range []string{alertsFile, dashboardFile, manualFile} {
		named := namesIn(contentOf(t, file), namedMetric)
		if absent := named.Difference(namesIn(scraped, servedMetric)); len(absent) > 0 || len(named) == 0 {
			t.Errorf("%s names %d metrics, and of them %q are not served", file, len(named), sets.List(absent))
		}
	}
	if missing := namesIn(scraped, ownMetric).Difference(namesIn(contentOf(t, manualFile), namedMetric)); len(missing) > 0 {
		t.Errorf("%s does not explain %q", manualFile, sets.List(missing))
	}
}

func TestAlertsAndDashboardParseAndTheManualHasEachAlert(t *testing.T) {
	t.Parallel()
	var rules struct {
		Groups []struct {
			Name  string
			Rules []struct {
				Alert, Expr, For    string
				Labels, Annotations map[string]string
			}
		}
	}
	must(t, yaml.UnmarshalStrict(contentOf(t, alertsFile), &rules))
	if !json.Valid(contentOf(t, dashboardFile)) {
		t.Errorf("%s is not JSON", dashboardFile)
	}
	if differ := namesIn(contentOf(t, alertsFile), alertName).SymmetricDifference(namesIn(contentOf(t, manualFile), alertName)); len(differ) > 0 {
		t.Errorf("%q are in only one of the rules and the manual", sets.List(differ))
	}
}

func TestMetricsAtTheUsualPathAreTheAPIServers(t *testing.T) {
	t.Parallel()
	a := asAdmin(t).gateway.do(t, getOf("/metrics")).expectStatus(t, http.StatusOK)
	must(t, a.checkSource(fromUpstream))
	if !bytes.Contains(a.body, []byte("\napiserver_request_total")) || bytes.Contains(a.body, []byte("\nkubefan_")) {
		t.Errorf("got %s, want kube-apiserver's series and none of kubefan's", a)
	}
}
