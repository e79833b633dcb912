package upstream

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/fake"
)

var (
	errWatchListOff = apierrors.NewInvalid(schema.GroupKind{Group: "meta.k8s.io", Kind: "ListOptions"}, "", field.ErrorList{
		field.Forbidden(field.NewPath("sendInitialEvents"), "sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled"),
	})
	errOldEtcd = apierrors.NewInternalError(errors.New("the required storage feature RequestWatchProgress is disabled"))
)

// openPaged opens a watch of Secrets whose state comes in pages of one.
func openPaged(t *testing.T, server *fake.Server, c *Client, encoding wire.Encoding) *Stream {
	t.Helper()
	server.PageLists(1)
	server.Refuse(fake.IsFill, errWatchListOff)
	of := secretsIn(encoding)
	of.Kind = "Secret"
	return open(t, c, of, 0)
}

// expectSecretEvents takes events such as "ADDED a 2", whose objects a client must be able to decode as Secrets.
func expectSecretEvents(t *testing.T, s *Stream, events ...string) {
	t.Helper()
	for _, want := range events {
		e, o, err := s.Next()
		if err != nil {
			t.Fatalf("got %v, want %s", err, want)
		}
		got := fmt.Sprintf("%s %s %d", e.Type, o.Name, o.RV)
		if e.EndsInitialEvents() {
			got = fmt.Sprint("end of state ", o.RV)
		}
		if _, kind, err := scheme.Codecs.UniversalDeserializer().Decode(e.Object, nil, nil); got != want || err != nil || kind.Kind != "Secret" {
			t.Errorf("got %s of kind %v (%v), want %s", got, kind, err, want)
		}
	}
}

func TestPagedStateIsOfOneRevisionAndTheWatchGoesOnFromIt(t *testing.T) {
	for _, encoding := range []wire.Encoding{wire.JSON, wire.Protobuf} {
		withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
			server.Put(fake.Secret("a"), fake.Secret("b"))
			s := openPaged(t, server, c, encoding)
			expectSecretEvents(t, s, "ADDED a 2")

			server.Delete(fake.Secret("b"))
			server.Put(fake.Secret("c"))

			expectSecretEvents(t, s, "ADDED b 3", "end of state 3", "DELETED b 4", "ADDED c 5")
		})
	}
}

func TestPagedStateMayBeEmpty(t *testing.T) {
	for _, encoding := range []wire.Encoding{wire.JSON, wire.Protobuf} {
		withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
			expectSecretEvents(t, openPaged(t, server, c, encoding), "end of state 1")
		})
	}
}

func TestPagedStateThatIsCompactedMidwayHasNoEnd(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		server.Put(fake.Secret("a"), fake.Secret("b"))
		s := openPaged(t, server, c, wire.Protobuf)
		expectSecretEvents(t, s, "ADDED a 2")

		server.WriteElsewhere()
		server.Compact()

		if e, _, err := s.Next(); !apierrors.IsResourceExpired(err) {
			t.Errorf("got %s, %v; want 410", e.Type, err)
		}
	})
}

func TestStateIsNotListedAgainOnceItHasBegun(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		server.Put(fake.Secret("a"), fake.Secret("b"))
		server.StallStatesAfter(1)
		s := open(t, c, secretsIn(wire.JSON), 0)
		expectSecretEvents(t, s, "ADDED a 2")

		server.EndWatches(fake.IsFill, errOldEtcd)

		if e, _, err := s.Next(); !apierrors.IsInternalError(err) {
			t.Errorf("got %s, %v; want the upstream's error", e.Type, err)
		}
	})
}

// With etcd 3.4, kube-apiserver accepts a streaming list and fails it in the first event.
func TestStateIsListedIfTheWatchBeginsWithTheErrorOfAnOldEtcd(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		server.Put(fake.Secret("a"))
		server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if fake.IsFill(r) {
				_, _ = w.Write(wire.JSON.AppendFrame(nil, wire.JSON.ErrorEvent(errOldEtcd.Status())))
			}
			return fake.IsFill(r)
		})
		of := secretsIn(wire.JSON)
		of.Kind = "Secret"

		expectSecretEvents(t, open(t, c, of, 0), "ADDED a 2", "end of state 2")
	})
}
