package bulk_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// setHeader makes a config send a header, whose value is looked up for each request.
func setHeader(config *rest.Config, name string, value func() string) {
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return proxy.RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
			r = r.Clone(r.Context())
			r.Header.Set(name, value())
			return next.RoundTrip(r)
		})
	})
}

// expire closes a socket as the gateway does when its credential expires.
func (s *script) expire(c *scriptedChannel, nextToken string) {
	s.token.Store(nextToken)
	c.end(failure(http.StatusRequestTimeout))
	_ = c.socket.Close(v1alpha1.CloseCredentialExpired, "the credential has expired")
}

func TestExpiredCredentialIsReplaced(t *testing.T) {
	for name, tc := range map[string]struct {
		format    string // of the file that holds the token
		configure func(config *rest.Config, file string)
	}{
		"token file": {"%s", func(config *rest.Config, file string) { config.BearerTokenFile = file }},
		// With no expirationTimestamp, only a 401 makes client-go run the plugin again.
		"exec plugin": {`{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":%q}}`, func(config *rest.Config, file string) {
			config.ExecProvider = &clientcmdapi.ExecConfig{
				APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
				Command: "cat", Args: []string{file},
			}
		}},
		"WrapTransport": {"Bearer %s", func(config *rest.Config, file string) {
			setHeader(config, "Authorization", func() string {
				value, _ := os.ReadFile(file)
				return string(value)
			})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				file := filepath.Join(t.TempDir(), "credential")
				issue := func(token string) { must(t, os.WriteFile(file, fmt.Appendf(nil, tc.format, token), 0o600)) }
				issue("first")
				s.token.Store("first")
				config := s.config()
				tc.configure(config, file)
				w, c := s.watch(newClient(t, config), fromVersion("5"))

				for i, token := range []string{"second", "third"} {
					issue(token)
					s.expire(c, token)
					c = s.resumed(fmt.Sprint(5 + i))
					if got := c.socket.handshake.Header.Get("Authorization"); got != "Bearer "+token {
						t.Errorf("the new socket has the credential %q, want the token %q", got, token)
					}
					event := fmt.Sprint("MODIFIED a ", 6+i)
					c.send(event)
					expect(t, w, event)
				}
			})
		})
	}
}

func TestCredentialThatIsNeverReplacedEndsTheWatch(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		config := s.config()
		setHeader(config, "Authorization", func() string { return "Bearer first" })
		w, c := s.watch(newClient(t, config), fromVersion("5"))

		s.expire(c, "second")
		time.Sleep(90 * time.Second)
		expect(t, w, "ERROR 401", closed)
	})
}
