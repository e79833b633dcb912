package top

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/kubefan/kubefan/internal/kube/install"
)

// A tunnel is a port-forward to one replica. kube-apiserver's proxy to pods will not do, since it
// drops the credentials that the gateway needs to see.
type tunnel struct {
	install *chartInstall

	// These are nil while it is closed.
	client *statusClient
	stop   context.CancelFunc
}

// ask opens the tunnel if need be, and closes it after a failure.
func (t *tunnel) ask(ctx context.Context, pod *corev1.Pod) replica {
	r := replica{Name: pod.Name}
	var err error
	if t.client == nil {
		err = t.open(ctx, pod)
	}
	if err == nil {
		r.Status, err = t.client.status(ctx)
	}
	if err != nil {
		t.close()
		r.Error = err.Error()
	}
	return r
}

func (t *tunnel) close() {
	if t.stop != nil {
		t.stop()
	}
	t.client, t.stop = nil, nil
}

func (t *tunnel) open(ctx context.Context, pod *corev1.Pod) error {
	if pod.Status.Phase != corev1.PodRunning {
		return fmt.Errorf("it is %s", pod.Status.Phase)
	}
	dialer, err := t.dialer(pod)
	if err != nil {
		return err
	}
	ctx, t.stop = context.WithCancel(ctx)
	ready, ended := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddressesForStreamingWithContext(ctx, dialer, []string{"127.0.0.1"}, []string{fmt.Sprint("0:", apiPort(pod))}, ready, io.Discard, io.Discard)
	if err != nil {
		return err
	}
	go func() { ended <- forwarder.ForwardPorts() }()
	select {
	case <-ready:
	case err := <-ended:
		return fmt.Errorf("cannot forward a port: %w", cmp.Or(err, ctx.Err()))
	case <-time.After(t.install.config.Timeout):
		return errors.New("cannot forward a port: its node does not answer")
	case <-ctx.Done():
		return ctx.Err()
	}
	ports, err := forwarder.GetPorts()
	if err != nil {
		return err
	}

	// The user's own credentials, for a server that only the gateway's CA can vouch for.
	config := rest.CopyConfig(t.install.config)
	config.Host, config.Proxy = fmt.Sprint("https://127.0.0.1:", ports[0].Local), http.ProxyURL(nil)
	config.ServerName, config.Insecure, config.CAFile = install.ServiceHost(t.install.gateway.Name), false, ""
	if config.CAData, err = certutil.EncodeCertificates(t.install.gateway.CAs...); err != nil {
		return err
	}
	t.client, err = newStatusClient(config)
	return err
}

// dialer tries a WebSocket, which passes more proxies, and then SPDY.
func (t *tunnel) dialer(pod *corev1.Pod) (httpstream.Dialer, error) {
	config := t.install.config
	target := t.install.client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	target.RawQuery = "" // the client's timeout is not for a tunnel
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(target, config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	overSPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, target)
	return portforward.NewFallbackDialerForStreaming(overWebSocket, overSPDY, func(error) bool { return true }), nil
}

// apiPort returns the port that the chart names api, or 0.
func apiPort(pod *corev1.Pod) int32 {
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if port.Name == "api" {
				return port.ContainerPort
			}
		}
	}
	return 0
}
