package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// awaitStatusOf waits until a gateway's status passes a check.
func awaitStatusOf(t *testing.T, e *endpoint, want string, holds func(status.Status) bool) {
	t.Helper()
	eventually(t, func() error {
		var s status.Status
		must(t, json.Unmarshal(e.do(t, getOf(status.Path)).expectStatus(t, http.StatusOK).body, &s))
		if !holds(s) {
			return fmt.Errorf("the status is %+v, want %s", s, want)
		}
		return nil
	})
}

// awaitUnmirrored takes a reason followed by "forwarded" or "not served", or "" for none.
func awaitUnmirrored(t *testing.T, e *endpoint, resource, want, mentioning string) {
	t.Helper()
	awaitStatusOf(t, e, fmt.Sprintf("%s to be %q, mentioning %q", resource, want, mentioning), func(s status.Status) bool {
		var got []string
		for _, u := range s.Unmirrored {
			if u.Resource == resource && strings.Contains(u.Message, mentioning) {
				got = append(got, string(u.Reason)+map[bool]string{true: " forwarded", false: " not served"}[u.Served])
			}
		}
		return strings.Join(got, ", ") == want
	})
}

func TestStatusSaysWhyAResourceHasNoMirror(t *testing.T) {
	t.Parallel()
	e := connect(t, startGateway(t, gateway.Options{Options: host.Options{Upstream: gatewayIdentity(t)}}).configFor(cluster.Admin()))
	awaitUnmirrored(t, e, "events.v1", "Events forwarded", "")
	awaitUnmirrored(t, e, "componentstatuses.v1", "NotWatchable forwarded", "")
	awaitUnmirrored(t, e, "tokenreviews.v1.authentication.k8s.io", "", "")

	for _, f := range mirroredForms {
		e.do(t, listOf(corePath("default", "secrets")).in(f)).expectStatus(t, http.StatusOK)
	}
	awaitUnmirrored(t, e, "secrets.v1", "NotPermitted forwarded", "is forbidden")

	group := newGroup()
	winner := define(t, group, "winners", "Prize")
	e.awaitStatus(t, listOf(winner.path()), http.StatusOK)
	loser := define(t, group, "losers", "Prize")
	awaitUnmirrored(t, e, loser.Name, "NameConflict not served", "already in use")
	winner.change(t, "/spec/versions/0/served", "false")
	awaitUnmirrored(t, e, winner.Name, "NoServedVersion not served", "")
	remove(t, winner.CustomResourceDefinition)
	awaitUnmirrored(t, e, winner.Name, "", "")
	awaitUnmirrored(t, e, loser.Name, "", "")
}

func TestStatusSaysWhenTheGatewayCannotTellWhatAResourceIs(t *testing.T) {
	t.Parallel()
	d := define(t, newGroup(), "riddles", "Riddle")
	asAdmin(t).gateway.awaitStatus(t, listOf(d.path()), http.StatusOK)
	identity, subject := newServiceAccount(t, newNamespace(t))
	grant(t, everywhere, subject, allow("create", "tokenreviews.authentication.k8s.io"), allow("create", "subjectaccessreviews.authorization.k8s.io"))
	e := connect(t, startGateway(t, gateway.Options{Options: host.Options{Upstream: identity}}).configFor(cluster.Admin()))
	awaitUnmirrored(t, e, "riddles.v1."+d.Spec.Group, "NotPermitted forwarded", "customresourcedefinitions")
}

func TestStatusQuotesAnUpstreamThatRefusesAFill(t *testing.T) {
	t.Parallel()
	upstream := cluster.Admin()
	upstream.Wrap(proxy.Intercepting(observing(func(r *http.Request) {
		if query := r.URL.Query(); strings.HasSuffix(r.URL.Path, "/podtemplates") {
			query.Set("fieldSelector", "unknown=a")
			r.URL.RawQuery = query.Encode()
		}
	})))
	e := connect(t, startGateway(t, gateway.Options{Options: host.Options{Upstream: upstream}}).configFor(cluster.Admin()))
	e.do(t, listOf(corePath("default", "podtemplates"))).expectStatus(t, http.StatusOK)
	awaitUnmirrored(t, e, "podtemplates.v1", "Refused forwarded", "unknown")
}

// Not parallel: while it lasts, everybody's discovery is incomplete.
func TestStatusNamesAnAPIServiceThatIsUnavailable(t *testing.T) {
	e := asAdmin(t).gateway
	service := "v1." + newGroup()
	absent := create(t, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": map[string]any{"name": service},
		"spec": map[string]any{
			"group": strings.TrimPrefix(service, "v1."), "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
			"service": map[string]any{"namespace": "default", "name": "absent"},
		},
	}})
	awaitUnmirrored(t, e, service, "Unavailable not served", "service/absent")
	remove(t, absent)
	awaitUnmirrored(t, e, service, "", "")
}

func TestStatusChargesEachCallerWithWhatItTakes(t *testing.T) {
	t.Parallel()
	g, namespace := startBulkGateway(t, gateway.Options{Options: host.Options{MaxWatchesPerCaller: 3}}), newNamespace(t)
	caller, subject := newServiceAccount(t, namespace)
	grant(t, namespace, subject, allow("watch", "configmaps"))
	viewer, e, request := connect(t, g.configFor(cluster.Admin())), connect(t, g.configFor(caller)), watchOf(corePath(namespace, "configmaps"), anyVersion)
	create(t, configMap(namespace, "a"))

	plain := e.watch(t, request)
	plain.expect(t, "ADDED a")
	socket := g.socket(t, caller, frames.JSON)
	socket.open(t, request)
	socket.expectRefused(t, socket.ask(t, request), http.StatusTooManyRequests, "--max-watches-per-caller")
	e.do(t, getOf("/version")).expectStatus(t, http.StatusOK)

	awaitStatusOf(t, viewer, "one caller with two watches on one mirror", func(s status.Status) bool {
		at := slices.IndexFunc(s.Callers, func(c status.Caller) bool { return c.User == subject.Name })
		if at < 0 || len(s.Mirrors) != 2 || s.Mirrors[1].Encoding != "uids" { // of the accounts, for the caller's token
			return false
		}
		c, m := s.Callers[at], s.Mirrors[0]
		return c.Watches == 2 && c.BytesPerSecond > 0 && c.LimitedPerSecond > 0 && c.ForwardedPerSecond > 0 &&
			c.RequestsPerSecond > c.LimitedPerSecond+c.ForwardedPerSecond && s.Served.Watches == 2 && s.Upstream.Watches > 0 &&
			m.Resource == "configmaps.v1" && m.Watches == 2 && m.Objects > 0 && m.ObjectBytes > 0
	})
	if sent := g.metric(t, "kubefan_sent_events_total"); sent < 2 {
		t.Errorf("%v events count as sent, want one on each watch", sent)
	}
	plain.close()
	awaitStatusOf(t, viewer, "one watch", func(s status.Status) bool { return s.Served.Watches == 1 })
}

func TestStatusAndMetricsTellOfAnOutageWhileItLasts(t *testing.T) {
	t.Parallel()
	upstream, cable := through(t, cluster.Admin())
	cable.plug(true)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: upstream}, Warm: []string{"configmaps"}})
	e := connect(t, g.configFor(cluster.Admin()))
	await := func(state status.MirrorState, up float64) {
		t.Helper()
		awaitStatusOf(t, e, string(state), func(s status.Status) bool {
			return len(s.Mirrors) == 1 && s.Mirrors[0].State == state && (s.Upstream.Error == "") == (up == 1)
		})
		g.awaitMetric(t, "kubefan_upstream_reachable", up)
		g.awaitMetric(t, "kubefan_mirror_following", up)
	}

	await(status.Following, 1)
	cable.plug(false)
	await(status.Reconnecting, 0)
	e.do(t, getOf("/version")).expectStatus(t, http.StatusServiceUnavailable)
	g.awaitMetric(t, "kubefan_failed_requests_total", 1)
	awaitStatusOf(t, e, "a proof that ages", func(s status.Status) bool { return s.Mirrors[0].ProofAgeSeconds > 1 })

	cable.plug(true)
	await(status.Following, 1)
	object := create(t, configMap(newNamespace(t), "a"))
	awaitStatusOf(t, e, "a new proof", func(s status.Status) bool {
		touch(t, object)
		return s.Mirrors[0].ProofAgeSeconds < 1
	})
}
