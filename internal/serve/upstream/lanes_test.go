package upstream

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/testkit/fake"
)

// A balancedServer is one of the HTTP/2 servers in memory that take turns at a client's connections.
type balancedServer struct {
	name     string
	accepted chan net.Conn
	unready  atomic.Bool
	hung     atomic.Pointer[chan struct{}] // closed when it goes on
	writes   atomic.Int64
}

func (s *balancedServer) Accept() (net.Conn, error) {
	if conn, open := <-s.accepted; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (s *balancedServer) Close() error   { return nil }
func (s *balancedServer) Addr() net.Addr { return &net.UnixAddr{} }

func (s *balancedServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet {
		s.writes.Add(1)
	}
	if r.URL.Path == "/readyz" && s.unready.Load() {
		w.WriteHeader(http.StatusInternalServerError)
	}
	_, _ = io.WriteString(w, s.name)
}

func (s *balancedServer) hang(t *testing.T) {
	resumed := make(chan struct{})
	s.hung.Store(&resumed)
	t.Cleanup(func() { close(resumed) })
}

// carry copies as a network does, which takes what is written even if the server has hung.
func (s *balancedServer) carry(to, from net.Conn) {
	chunks := make(chan []byte, 1000)
	go func() {
		defer to.Close()
		for chunk := range chunks {
			if resumed := s.hung.Load(); resumed != nil {
				<-*resumed
			}
			_, _ = to.Write(chunk)
		}
	}()
	defer close(chunks)
	for {
		chunk := make([]byte, 4096)
		n, err := from.Read(chunk)
		if err != nil {
			return
		}
		chunks <- chunk[:n]
	}
}

// withServers runs a test in a bubble, with a client whose own requests start on the first server.
func withServers(t *testing.T, names []string, test func(*testing.T, *Client, []*balancedServer)) {
	certificate := httptest.NewTLSServer(nil)
	defer certificate.Close()
	synctest.Test(t, func(t *testing.T) {
		var servers []*balancedServer
		for _, name := range names {
			s := &balancedServer{name: name, accepted: make(chan net.Conn, 1000)}
			web := &http.Server{Handler: s, TLSConfig: &tls.Config{Certificates: certificate.TLS.Certificates}, ErrorLog: log.New(io.Discard, "", 0)}
			go func() { _ = web.ServeTLS(s, "", "") }()
			t.Cleanup(func() {
				fake.Pass(time.Minute)
				close(s.accepted)
			})
			servers = append(servers, s)
		}
		var dials atomic.Int64
		var balancing atomic.Bool
		c, err := NewSpreadClient(&rest.Config{
			Host: "https://cluster", TLSClientConfig: rest.TLSClientConfig{Insecure: true},
			Dial: func(context.Context, string, string) (net.Conn, error) {
				s := servers[0]
				if balancing.Load() {
					s = servers[int(dials.Add(1))%len(servers)]
				}
				client, near := net.Pipe()
				far, server := net.Pipe()
				go s.carry(far, near)
				go s.carry(near, far)
				s.accepted <- server
				return client, nil
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(c.Close)
		synctest.Wait()
		balancing.Store(true)
		for _, l := range c.ownLanes.lanes[1:] {
			l.dropAll()
		}
		fake.Pass(2 * readinessInterval)
		test(t, c, servers)
	})
}

// answerTo returns the name of the server that answers a request from a client's address, or the error.
func answerTo(t *testing.T, via http.RoundTripper, method string, client int) string {
	r := httptest.NewRequestWithContext(t.Context(), method, "https://cluster/", strings.NewReader(""))
	r.RequestURI, r.RemoteAddr, r.Body = "", fmt.Sprint("10.0.0.1:", client), nil
	resp, err := via.RoundTrip(r)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	name, _ := io.ReadAll(resp.Body)
	return string(name)
}

var caller = Identity{Token: "caller"}

func TestClientsSpreadOverServersAndEachKeepsToOne(t *testing.T) {
	withServers(t, []string{"a", "b"}, func(t *testing.T, c *Client, _ []*balancedServer) {
		reached := map[string]int{}
		for client := range 100 {
			first := answerTo(t, c.As(caller), http.MethodPost, client)
			if second := answerTo(t, c.As(caller), http.MethodPost, client); second != first {
				t.Errorf("one client reached %q and then %q", first, second)
			}
			reached[first]++
		}
		if len(reached) != 2 || reached["a"] == 0 || reached["b"] == 0 {
			t.Errorf("the clients reached %v", reached)
		}
	})
}

func TestReadsMoveFromAHungServerAndWritesAreNotRepeated(t *testing.T) {
	withServers(t, []string{"a", "b"}, func(t *testing.T, c *Client, servers []*balancedServer) {
		for client := range 50 {
			answerTo(t, c.As(caller), http.MethodGet, client)
		}
		servers[0].hang(t)
		start := time.Now()

		var running sync.WaitGroup
		var written atomic.Int64
		for client := range 50 {
			running.Go(func() {
				if got := answerTo(t, c.As(caller), http.MethodGet, client); got != "b" {
					t.Errorf("a read got %q", got)
				}
			})
			running.Go(func() {
				if answerTo(t, c.As(caller), http.MethodPost, client) == "b" {
					written.Add(1)
				}
			})
		}
		own := answerTo(t, c.own, http.MethodGet, 0)
		running.Wait()

		if took := time.Since(start); own != "b" || took > 2*hungAfter {
			t.Errorf("after %v the gateway's own request got %q", took, own)
		}
		if n := written.Load(); n == 50 || n != servers[1].writes.Load() {
			t.Errorf("%d writes succeeded and the other server had %d; those sent to the hung one should have failed", n, servers[1].writes.Load())
		}
		for client := range 50 {
			if got := answerTo(t, c.As(caller), http.MethodPost, client); got != "b" {
				t.Errorf("a later write got %q", got)
			}
		}
	})
}

func TestWriteThatWasNeverSentMovesFromAServerThatIsSlowToConnect(t *testing.T) {
	withServers(t, []string{"a", "b"}, func(t *testing.T, c *Client, servers []*balancedServer) {
		servers[0].hang(t)

		for client := range 50 { // no lane for forwarded requests has a connection yet
			start := time.Now()
			if got := answerTo(t, c.As(caller), http.MethodPost, client); got != "b" || time.Since(start) > dialPatience {
				t.Errorf("a write got %q after %v", got, time.Since(start))
			}
		}

		if n := servers[1].writes.Load(); n != 50 {
			t.Errorf("50 writes arrived as %d", n)
		}
	})
}

func TestOnlyServerKeepsItsConnectionThroughAPause(t *testing.T) {
	withServers(t, []string{"a"}, func(t *testing.T, c *Client, servers []*balancedServer) {
		before := c.ownLanes.lanes[0].server()
		resumed := make(chan struct{})
		servers[0].hung.Store(&resumed)
		for range 4 * hungAfter / time.Second {
			go c.Ready() // as the renewal of a lease does
			fake.Pass(time.Second)
		}
		close(resumed)
		fake.Pass(readinessInterval)

		if c.ownLanes.lanes[0].server() != before {
			t.Error("the connection that has the mirrors' watches was closed")
		}
	})
}

func TestOwnRequestsLeaveAServerThatIsNotReady(t *testing.T) {
	withServers(t, []string{"a", "b"}, func(t *testing.T, c *Client, servers []*balancedServer) {
		wasReady := c.CheckReady()
		servers[0].unready.Store(true)

		fake.Pass(2 * readinessInterval)

		if got := answerTo(t, c.own, http.MethodGet, 0); got != "b" || !c.Ready() {
			t.Errorf("the gateway's own request got %q, and Ready is %t", got, c.Ready())
		}
		if wasReady() {
			t.Error("one server's readiness was taken for another's")
		}
	})
}
