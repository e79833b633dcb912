package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// startKubeletPod starts a stand-in kubelet on loopback and returns a pod that is bound to it.
// The sandbox's real kubelet runs no process to execute a command in or to forward a port to.
func startKubeletPod(t *testing.T) *corev1.Pod {
	t.Helper()
	kubelet := http.NewServeMux()
	kubelet.HandleFunc("/containerLogs/{namespace}/{pod}/{container}", serveLogs)
	kubelet.HandleFunc("/exec/", serveExec)
	kubelet.HandleFunc("/portForward/", servePortForward)
	address, err := netip.ParseAddrPort(startTLSServer(t, kubelet).Listener.Addr().String())
	must(t, err)

	node := create(t, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: uniqueName("node")},
		Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.Addr().String()}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(address.Port())}},
		},
	})
	return create(t, pod(newNamespace(t), "a", node.Name))
}

// serveLogs sends one line, and to a follower nothing more for as long as it stays.
func serveLogs(w http.ResponseWriter, r *http.Request) {
	_, _ = fmt.Fprintf(w, "log of %s\n", r.PathValue("container"))
	if r.URL.Query().Get("follow") == "true" && http.NewResponseController(w).Flush() == nil {
		<-r.Context().Done()
	}
}

// acceptStreams upgrades to SPDY and returns the client's first streams, by type.
func acceptStreams(w http.ResponseWriter, r *http.Request, protocol string, count int) (httpstream.Connection, map[string]httpstream.Stream) {
	if _, err := httpstream.Handshake(r, w, []string{protocol}); err != nil {
		return nil, nil
	}
	opened := make(chan httpstream.Stream, count)
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(s httpstream.Stream, replySent <-chan struct{}) error {
		go func() {
			<-replySent
			opened <- s
		}()
		return nil
	})
	if conn == nil {
		return nil, nil
	}
	conn.SetIdleTimeout(patience)
	streams := map[string]httpstream.Stream{}
	for len(streams) < count {
		select {
		case s := <-opened:
			streams[s.Headers().Get(corev1.StreamType)] = s
		case <-conn.CloseChan():
			return nil, nil
		}
	}
	return conn, streams
}

// serveExec runs every command as if it copied its input in upper case and exited with 3.
func serveExec(w http.ResponseWriter, r *http.Request) {
	conn, streams := acceptStreams(w, r, remotecommand.StreamProtocolV4Name, 4)
	if conn == nil {
		return
	}
	defer conn.Close()
	shout(streams[corev1.StreamTypeStdout], streams[corev1.StreamTypeStdin])
	_, _ = fmt.Fprint(streams[corev1.StreamTypeStderr], "ran ", strings.Join(r.URL.Query()["command"], " "))
	_, _ = fmt.Fprint(streams[corev1.StreamTypeError],
		`{"status":"Failure","reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"3"}]}}`)
	for _, s := range streams {
		_ = s.Close()
	}
	<-conn.CloseChan()
}

// servePortForward answers one connection, on any port, in upper case.
func servePortForward(w http.ResponseWriter, r *http.Request) {
	conn, streams := acceptStreams(w, r, portforward.PortForwardProtocolV1Name, 1)
	if conn == nil {
		return
	}
	defer conn.Close()
	shout(streams[corev1.StreamTypeData], streams[corev1.StreamTypeData])
}

func shout(to io.Writer, from io.Reader) {
	for lines := bufio.NewScanner(from); lines.Scan(); {
		_, _ = fmt.Fprintln(to, strings.ToUpper(lines.Text()))
	}
}
