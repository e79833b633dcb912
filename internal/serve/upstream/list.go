package upstream

import (
	"bytes"
	"context"
	"net/url"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/serve/wire"
)

// MetadataFormat returns the metadata-only format in an encoding. A request about a
// mirror should use that mirror's encoding: if the upstream is a gateway, it then answers
// from the mirror that it already has.
func MetadataFormat(encoding wire.Encoding) wire.Format {
	return wire.Format{Encoding: encoding, Metadata: metav1.SchemeGroupVersion.Version}
}

// ListVersions makes one metadata-only list of the collection at path, as the gateway, and adds
// its items to into. mirrored is the encoding of the mirror that they are to be compared with.
func (c *Client) ListVersions(ctx context.Context, path string, mirrored wire.Encoding, query url.Values, into wire.Versions) (metav1.ListMeta, error) {
	encoding := wire.Protobuf // which is the cheaper for kube-apiserver
	if c.isGateway.Load() {
		encoding = mirrored
	}
	resp, err := c.Get(ctx, path, query, MetadataFormat(encoding).Accept(true))
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, _ := listBodies.Get().(*bytes.Buffer)
	defer listBodies.Put(body)
	body.Reset()
	if _, err := body.ReadFrom(resp.Body); err != nil {
		return metav1.ListMeta{}, err
	}
	return encoding.ReadVersions(body.Bytes(), into)
}

var listBodies = sync.Pool{New: func() any { return new(bytes.Buffer) }}
