package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"
)

func TestLogsAreForwardedAsTheyAreWritten(t *testing.T) {
	t.Parallel()
	const want = "log of main\n"
	p := asAdmin(t)
	logs := getOf(corePath(startKubeletPod(t).Namespace, "pods/a/log"))

	if got := p.same(t, logs, fromUpstream); string(got.body) != want {
		t.Errorf("got %s, want %q", got, want)
	}

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	followed, err := p.gateway.begin(ctx, logs.with("follow=true"))
	must(t, err)
	defer followed.Body.Close()
	if got, err := bufio.NewReader(followed.Body).ReadString('\n'); got != want {
		t.Errorf("following the log gave %q (error: %v), want %q", got, err, want)
	}
}

// eachUpgrade runs a subtest for each kind of caller and each protocol, through the gateway.
func eachUpgrade(t *testing.T, subresource string, params []string, test func(t *testing.T, caller *rest.Config, target *url.URL, webSocket bool) error) {
	namespace := startKubeletPod(t).Namespace
	token, account := newServiceAccount(t, namespace)
	certificate, user := newCertificateUser(t)
	stranger, _ := newCertificateUser(t)
	grant(t, namespace, account, allow("get,create", "pods/"+subresource))
	grant(t, namespace, user, allow("get,create", "pods/"+subresource))
	target, err := url.Parse(shared.URL() + getOf(corePath(namespace, "pods/a/"+subresource), params...).uri())
	must(t, err)

	for protocol, webSocket := range map[string]bool{"SPDY": false, "WebSocket": true} {
		for name, caller := range map[string]*rest.Config{"token": token, "certificate": certificate} {
			t.Run(protocol+"/"+name, func(t *testing.T) {
				t.Parallel()
				must(t, test(t, shared.configFor(caller), new(*target), webSocket))
			})
		}
		t.Run(protocol+"/not granted", func(t *testing.T) {
			t.Parallel()
			err := test(t, shared.configFor(stranger), new(*target), webSocket)
			if err == nil || !strings.Contains(err.Error(), "is forbidden") {
				t.Errorf("got %v, want kube-apiserver's refusal", err)
			}
		})
	}
}

func TestExecIsForwardedAsTheCaller(t *testing.T) {
	t.Parallel()
	params := []string{"command=shout", "command=a b", "stdin=true", "stdout=true", "stderr=true"}
	eachUpgrade(t, "exec", params, func(t *testing.T, caller *rest.Config, target *url.URL, webSocket bool) error {
		executor, err := remotecommand.NewSPDYExecutor(caller, http.MethodPost, target)
		if webSocket {
			executor, err = remotecommand.NewWebSocketExecutor(caller, http.MethodGet, target.String())
		}
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()

		var stdout, stderr strings.Builder
		err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{
			Stdin: strings.NewReader("one\ntwo\n"), Stdout: &stdout, Stderr: &stderr,
		})

		if exit, ok := errors.AsType[exec.CodeExitError](err); !ok || exit.Code != 3 {
			return fmt.Errorf("want exit code 3, got: %w", err)
		}
		if stdout.String() != "ONE\nTWO\n" || stderr.String() != "ran shout a b" {
			return fmt.Errorf("the command wrote %q and %q", stdout.String(), stderr.String())
		}
		return nil
	})
}

func portForwardDialer(caller *rest.Config, target *url.URL, webSocket bool) (httpstream.Dialer, error) {
	if webSocket {
		return portforward.NewSPDYOverWebsocketDialerForStreaming(target, caller)
	}
	transport, upgrader, err := spdy.RoundTripperFor(caller)
	if err != nil {
		return nil, err
	}
	return spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, target), nil
}

func TestPortForwardIsForwardedAsTheCaller(t *testing.T) {
	t.Parallel()
	eachUpgrade(t, "portforward", nil, func(t *testing.T, caller *rest.Config, target *url.URL, webSocket bool) error {
		dialer, err := portForwardDialer(caller, target, webSocket)
		must(t, err)
		conn, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
		if err != nil {
			return err
		}
		defer conn.Close()
		defer time.AfterFunc(patience, func() { _ = conn.Close() }).Stop()
		header := http.Header{}
		header.Set(corev1.StreamType, corev1.StreamTypeData)
		data, err := conn.CreateStream(header)
		must(t, err)

		replies := bufio.NewReader(data)
		for _, line := range []string{"ping\n", "again\n"} {
			_, err := fmt.Fprint(data, line)
			must(t, err)
			if got, err := replies.ReadString('\n'); got != strings.ToUpper(line) {
				t.Fatalf("sent %q and got %q (error: %v)", line, got, err)
			}
		}
		return nil
	})
}
