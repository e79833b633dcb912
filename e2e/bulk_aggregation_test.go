package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
)

// aggregate makes a server on loopback an APIService until the test ends, and waits
// until that is Available. The test must not be parallel, as others read discovery.
func aggregate(t *testing.T, group, version, server string) {
	t.Helper()
	address, err := url.Parse(server)
	must(t, err)
	service := create(t, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: newNamespace(t), Name: "extension"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: address.Hostname()},
	})
	const apiServices = "/apis/apiregistration.k8s.io/v1/apiservices"
	name, direct := version+"."+group, connect(t, cluster.Admin())
	direct.do(t, writeOf(http.MethodPost, apiServices, fmt.Sprintf(`{
		"metadata": {"name": %q},
		"spec": {
			"group": %q, "version": %q, "groupPriorityMinimum": 100, "versionPriority": 100,
			"insecureSkipTLSVerify": true, "service": {"namespace": %q, "name": %q, "port": %s}
		}}`, name, group, version, service.Namespace, service.Name, address.Port()))).expectStatus(t, http.StatusCreated)

	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		_, err := direct.send(ctx, writeOf(http.MethodDelete, apiServices+"/"+name, ""))
		must(t, err)
		must(t, poll(ctx, func() error {
			a, err := direct.send(ctx, getOf("/apis").withHeader("Accept", aggregatedDiscovery))
			if err == nil && strings.Contains(string(a.body), group) {
				return fmt.Errorf("discovery still lists %s", group)
			}
			return err
		}))
	})
	awaitValue(t, direct, getOf(apiServices+"/"+name), "status.conditions.#(type=Available).status", "True")
	awaitStatus(t, direct, getOf("/apis/"+group+"/"+version), http.StatusOK)
}

// awaitValue waits until a gjson query of the answer has a value.
func awaitValue(t testing.TB, e *endpoint, r request, query, want string) {
	t.Helper()
	eventually(t, func() error {
		if a := e.do(t, r); a.body.query(query) != want {
			return fmt.Errorf("%s: got %s, want %q at %s", r, a, want, query)
		}
		return nil
	})
}

const (
	gadgetGroup = "gadgets.example.com"
	gadgetRoot  = "/apis/" + gadgetGroup + "/v1"
	gadgets     = gadgetRoot + "/gadgets"
)

// A gadgetServer is an aggregated API server with one object, "a". Its watches say what a test tells them to.
type gadgetServer struct{ watches chan *gadgetWatch }

type gadgetWatch struct {
	*http.Request
	// events takes the type of the next event. Closing it ends the watch cleanly, and "" breaks it.
	events chan string
}

func startGadgetServer(t *testing.T) gadgetServer {
	t.Helper()
	const gadget = `{"kind":"Gadget","apiVersion":"gadgets.example.com/v1","metadata":{"name":"a","resourceVersion":"7"}}`
	bodies := map[string]string{
		gadgetRoot: `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"gadgets.example.com/v1",` +
			`"resources":[{"name":"gadgets","kind":"Gadget","verbs":["get","list","watch"]}]}`,
		gadgets:        `{"kind":"GadgetList","apiVersion":"gadgets.example.com/v1","metadata":{"resourceVersion":"7"},"items":[` + gadget + `]}`,
		gadgets + "/a": gadget,
	}
	s := gadgetServer{watches: make(chan *gadgetWatch, 1)}
	server := startTLSServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", jsonType)
		if body, ok := bodies[r.URL.Path]; !ok {
			http.NotFound(w, r)
		} else if !isWatch(r) {
			_, _ = fmt.Fprintln(w, body)
		} else {
			watch := &gadgetWatch{r, make(chan string, 1)}
			s.watches <- watch
			watch.serve(w, gadget)
		}
	}))
	aggregate(t, gadgetGroup, "v1", server.URL)
	return s
}

func (g *gadgetWatch) serve(w http.ResponseWriter, object string) {
	for http.NewResponseController(w).Flush() == nil {
		select {
		case <-g.Context().Done():
			return
		case kind, open := <-g.events:
			if !open {
				return
			} else if kind == "" {
				panic(http.ErrAbortHandler)
			}
			_, _ = fmt.Fprintf(w, `{"type":%q,"object":%s}`+"\n", kind, object)
		}
	}
}

func (g *gadgetWatch) awaitClosed(t testing.TB) {
	t.Helper()
	eventually(t, func() error {
		if g.Context().Err() == nil {
			return errors.New("the watch on the aggregated server is still open")
		}
		return nil
	})
}

func TestBulkReadsOfAnAggregatedResourceAreForwardedAsTheCaller(t *testing.T) {
	server := startGadgetServer(t)
	caller, subject := newServiceAccount(t, newNamespace(t))
	binding := grant(t, everywhere, subject, allow("get,list,watch", "gadgets."+gadgetGroup))

	shared.pair(t, caller).sameInBulk(t, append(slices.Repeat([]request{getOf(gadgets + "/a")}, 16), listOf(gadgets, anyVersion))...)

	var revoked []func()
	for _, protocol := range []frames.Protocol{frames.JSON, frames.Protobuf} {
		s := shared.socket(t, caller, protocol)
		open := func() (bulkChannel, *gadgetWatch) {
			c, upstream := s.open(t, watchOf(gadgets, version("6"), "labelSelector=tier")), <-server.watches
			if user, query := upstream.Header.Get("X-Remote-User"), upstream.URL.RawQuery; user != subject.Name || query != "labelSelector=tier&resourceVersion=6&watch=true" {
				t.Errorf("%s watched with %s, want %s with the operation's options", user, query, subject.Name)
			}
			for _, kind := range []string{"ADDED", "MODIFIED"} {
				upstream.events <- kind
				c.expect(t, kind+" a")
			}
			return c, upstream
		}

		c, upstream := open()
		s.response(t, s.askToClose(t, c.number))
		upstream.awaitClosed(t)

		c, upstream = open()
		close(upstream.events)
		c.expectEnded(t, http.StatusRequestTimeout, v1alpha1.ReasonChannelEnded)

		c, upstream = open()
		upstream.events <- ""
		if e, err := c.nextChange(); err != nil || !strings.HasPrefix(e.String(), "ERROR 5") {
			t.Errorf("after the upstream broke the watch, got %q (error: %v), want an ERROR with a 5xx", e, err)
		}

		c, upstream = open()
		revoked = append(revoked, func() {
			c.expectEnded(t, http.StatusForbidden, metav1.StatusReasonForbidden)
			upstream.awaitClosed(t)
		})
	}
	remove(t, binding)
	for _, check := range revoked {
		check()
	}
}

func TestBulkAPIWorksThroughKubeAPIServerAsAnAPIService(t *testing.T) {
	aggregate(t, v1alpha1.GroupName, v1alpha1.Version, shared.URL())
	r := newTenant(t)
	direct := connect(t, r.config)

	t.Run("discovery and OpenAPI", func(t *testing.T) {
		awaitValue(t, direct, getOf("/apis").withHeader("Accept", aggregatedDiscovery),
			"items.#(metadata.name=bulk.k8s.io).versions.0.[freshness,resources.0.resource]", `["Current","bulkgetoperations"]`)
		operation := "paths." + gjson.Escape(v1alpha1.Path) + ".post.operationId"
		for _, path := range []string{"/openapi/v2", "/openapi/v3" + bulkVersionPath} {
			awaitValue(t, direct, getOf(path), operation, "createBulkV1alpha1BulkGetOperation")
		}
		connect(t, shared.configFor(cluster.Admin())).expectBulkListedOnce(t)
	})

	list := bulkGetOf(t, listOf(r.path))
	direct.do(t, list).expectRefusal(t, http.StatusForbidden, `cannot create resource "bulkgetoperations"`)
	dialBulk(t, r.config, nil, v1alpha1.JSONProtocol).expectRefusal(t, http.StatusForbidden, `cannot watch resource "bulkgetoperations"`)
	grant(t, everywhere, r.subject, allow("create,watch", v1alpha1.Resource+"."+v1alpha1.GroupName))

	t.Run("bulk get", func(t *testing.T) {
		pair{direct: direct, gateway: direct}.sameInBulk(t, listOf(r.path), listOf(r.path, "labelSelector=absent"))
		direct.do(t, bulkGetOf(t, listOf(fixtureSecrets))).expectRefusal(t, http.StatusForbidden, "operations[0]: secrets is forbidden")
		// This one is forwarded, and comes back to the gateway as a plain request.
		connect(t, cluster.Admin()).do(t, bulkGetOf(t, listOf(v1alpha1.Path))).results(t, 1)[0].expectStatus(t, http.StatusMethodNotAllowed)
	})

	t.Run("bulk watch", func(t *testing.T) {
		text := dialBulk(t, r.config, nil, v1alpha1.JSONProtocol)
		browser := dialBulk(t, cluster.Anonymous(), nil, v1alpha1.ProtobufProtocol, tokenSubprotocol(r.config.BearerToken))
		var channels []bulkChannel
		for _, s := range []*bulkSocket{text, browser} {
			s.expectStatus(t, http.StatusSwitchingProtocols)
			s.expectRefused(t, s.ask(t, watchOf(fixtureSecrets)), http.StatusForbidden, r.subject.Name)
			channels = append(channels, s.open(t, watchOf(r.path)))
		}
		create(t, configMap(r.namespace, "b"))
		for _, c := range channels {
			c.expect(t, "ADDED a", "ADDED b")
		}
		remove(t, r.binding)
		for _, c := range channels {
			c.expectRevoked(t)
		}
	})
}
