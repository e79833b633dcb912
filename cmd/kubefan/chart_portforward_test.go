package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// forwardPortsTo registers a pod's node, and has its kubelet lead every port-forward to that pod's API.
func forwardPortsTo(t *testing.T, pod *runningPod) {
	forward := func(stream httpstream.Stream, replied <-chan struct{}) {
		<-replied
		defer stream.Close()
		if stream.Headers().Get(corev1.StreamType) != corev1.StreamTypeData {
			return
		}
		if port := stream.Headers().Get(corev1.PortHeader); port != fmt.Sprint(pod.Spec.Containers[0].Ports[0].ContainerPort) {
			t.Errorf("the port %s was asked for", port)
		}
		if backend, err := new(net.Dialer).DialContext(t.Context(), "tcp", pod.addresses["api"]); err == nil {
			go func() {
				defer backend.Close()
				_, _ = io.Copy(backend, stream)
			}()
			_, _ = io.Copy(stream, backend)
		}
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
			return
		}
		connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
			go forward(stream, replied)
			return nil
		})
		if connection != nil {
			defer connection.Close()
			<-connection.CloseChan()
		}
	}))
	t.Cleanup(server.Close)

	_, err := admin.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: pod.Spec.NodeName}, Status: corev1.NodeStatus{
		Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}},
		DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(server.Listener.Addr().(*net.TCPAddr).Port)}},
	}}, metav1.CreateOptions{})
	must(t, err)
}
