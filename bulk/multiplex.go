package bulk

import (
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/kubefan/kubefan/internal/bulk/bulkclient"
)

// Multiplex returns a copy of config whose watches share a socket, across all the
// clients that are made from it. Other requests are sent as before. The socket opens
// with the first watch and closes after the last.
//
// A watch behaves as an ordinary one does. In particular it ends when the socket
// breaks, and an informer then resumes it.
//
// Watches share a socket only if they have the same server, TLS settings and
// credentials, so it is safe to copy the result and change those, or to impersonate.
// A credential that varies by request must be added by WrapTransport or above it: what
// a custom Transport adds cannot be seen.
func Multiplex(config *rest.Config) *rest.Config {
	return onPool(config, &bulkclient.Pool{})
}

func onPool(config *rest.Config, pool *bulkclient.Pool) *rest.Config {
	config = rest.CopyConfig(config)
	// Innermost, so that the pool sees the headers that every other wrapper adds.
	config.WrapTransport = transport.Wrappers(pool.Wrap, config.WrapTransport)
	return config
}
