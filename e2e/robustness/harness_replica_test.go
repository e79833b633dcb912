package robustness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/kubefan/kubefan/internal/sandbox"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/testkit"
)

// replicaVariable makes the test binary a gateway, and holds its settings in JSON.
const replicaVariable = "KUBEFAN_ROBUSTNESS_REPLICA"

// replicaSettings are the options in which a replica differs from the defaults.
type replicaSettings struct {
	Kubeconfig, CertDir                 string
	Warm                                []string
	ReauthorizeAfter, SelfCheckInterval time.Duration
	ComparisonBudget                    int
}

// An announcement is what a gateway's process prints once it has bound its port.
type announcement struct{ URL, CAFile string }

// serveAsReplica runs a gateway until its standard input ends, which also happens if the
// test's process dies.
func serveAsReplica(encoded string) error {
	var settings replicaSettings
	if err := json.Unmarshal([]byte(encoded), &settings); err != nil {
		return err
	}
	upstream, err := clientcmd.BuildConfigFromFlags("", settings.Kubeconfig)
	if err != nil {
		return err
	}
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Verbosity(2)))
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), logger))
	defer cancel()
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()

	g, err := testkit.LaunchGateway(ctx, gateway.Options{
		Options: host.Options{
			Upstream:         upstream,
			CertDir:          settings.CertDir,
			ReauthorizeAfter: settings.ReauthorizeAfter,
		},
		Warm:              settings.Warm,
		SelfCheckInterval: settings.SelfCheckInterval,
		ComparisonBudget:  settings.ComparisonBudget,
	})
	if err != nil {
		return err
	}
	if err := json.NewEncoder(os.Stdout).Encode(announcement{g.URL(), g.CAFile()}); err != nil {
		return err
	}
	return g.Wait()
}

// A replica is a gateway in a process of its own, so that it can really be killed.
type replica struct {
	name     string
	owner    *testing.T // fails if the process ends by itself
	settings replicaSettings
	logPath  string
	kill     func()

	first   announcement           // configurations keep this URL, and dial finds the real port
	address atomic.Pointer[string] // nil while the replica is down
	admin   *http.Client
	clients map[route]*http.Client
}

// A route is a caller and an HTTP version. Requests with the same route share connections.
type route struct {
	caller caller
	http2  bool
}

// startReplica runs a gateway until the test ends.
func startReplica(t *testing.T, c *cluster, name string, upstream *rest.Config, settings replicaSettings) *replica {
	t.Helper()
	settings.Kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	r := &replica{
		name:     name,
		owner:    t,
		settings: settings,
		logPath:  filepath.Join(t.ArtifactDir(), name+".log"),
		kill:     func() {},
		clients:  map[route]*http.Client{},
	}
	must(t, sandbox.WriteKubeconfig(r.settings.Kubeconfig, upstream))
	t.Cleanup(func() { r.kill() })
	r.first = r.launch(t)

	var err error
	r.admin, err = rest.HTTPClientFor(r.configFor(c.Admin()))
	must(t, err)
	for name, credential := range c.callers {
		for protocol, http2 := range map[string]bool{"h2": true, "http/1.1": false} {
			config := r.configFor(credential)
			config.NextProtos = []string{protocol}
			r.clients[route{name, http2}], err = rest.HTTPClientFor(config)
			must(t, err)
		}
	}
	r.awaitReady(t)
	return r
}

func (r *replica) launch(t *testing.T) (a announcement) {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	settings, err := json.Marshal(r.settings)
	must(t, err)
	log, err := os.OpenFile(r.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(t, err)
	defer log.Close()

	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), replicaVariable+"="+string(settings), "GORACE=halt_on_error=1")
	cmd.Stderr = log
	_, err = cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	announced := json.NewDecoder(stdout).Decode(&a)
	r.address.Store(new(strings.TrimPrefix(a.URL, "https://")))

	exited := make(chan struct{})
	go func() {
		defer close(exited)
		err := cmd.Wait()
		if r.address.Swap(nil) != nil {
			logged, _ := os.ReadFile(r.logPath)
			r.owner.Errorf("the %s gateway ended by itself (%v); its log ends:\n%s", r.name, err, logged[max(0, len(logged)-8<<10):])
		}
	}()
	r.kill = func() {
		r.address.Store(nil)
		_ = cmd.Process.Kill() // it may be gone already
		<-exited
	}
	if announced != nil {
		<-exited
		t.Fatalf("the %s gateway did not start: %v", r.name, announced)
	}
	return a
}

// restart starts a replica that has been killed.
func (r *replica) restart(t *testing.T) {
	t.Helper()
	r.launch(t)
	r.awaitReady(t)
}

func (r *replica) awaitReady(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		_, err := r.get("/readyz")
		return err
	})
}

func (r *replica) up() bool { return r.address.Load() != nil }

// dial never tries the port of a dead replica, which may be somebody else's by now.
func (r *replica) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	address := r.address.Load()
	if address == nil {
		return nil, errors.New("the replica is down")
	}
	return new(net.Dialer).DialContext(ctx, network, *address)
}

func (r *replica) configFor(credential *rest.Config) *rest.Config {
	config := rest.CopyConfig(credential)
	config.Host, config.Dial = r.first.URL, r.dial
	config.CAFile, config.CAData = r.first.CAFile, nil
	return config
}

func (r *replica) get(path string) (string, error) {
	resp, err := r.admin.Get(r.first.URL + path)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("the %s gateway answered %s with %s: %s", r.name, path, resp.Status, body)
	}
	return string(body), err
}

const (
	mismatchesMetric  = "kubefan_mirror_mismatches_total"
	selfChecksMetric  = "kubefan_self_checks_total"
	fillsMetric       = "kubefan_fills_total"
	comparisonsMetric = "kubefan_comparisons_total"
	probesMetric      = "kubefan_probes_total"
)

// counter returns the value of a metric that has no labels.
func (r *replica) counter(t *testing.T, name string) int {
	t.Helper()
	var text string
	eventually(t, func() (err error) {
		text, err = r.get("/kubefan/metrics")
		return err
	})
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	must(t, err)
	series := families[name].GetMetric()
	if len(series) != 1 {
		t.Fatalf("the %s gateway has %d series of %s, want 1", r.name, len(series), name)
	}
	return int(series[0].GetCounter().GetValue())
}
