package upstream

import (
	"context"
	"io"
	"net/url"

	metadatascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubefan/kubefan/internal/serve/wire"
)

// MetadataFormat returns the metadata-only format in an encoding. A request about a
// mirror should use that mirror's encoding: if the upstream is a gateway, it then answers
// from the mirror that it already has.
func MetadataFormat(encoding wire.Encoding) wire.Format {
	return wire.Format{Encoding: encoding, Metadata: metav1.SchemeGroupVersion.Version}
}

// ListMetadata lists the metadata of the collection at path, as the gateway.
func (c *Client) ListMetadata(ctx context.Context, path string, encoding wire.Encoding, query url.Values) (*metav1.PartialObjectMetadataList, error) {
	resp, err := c.get(ctx, path, query, MetadataFormat(encoding).Accept(true))
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	list := &metav1.PartialObjectMetadataList{}
	return list, runtime.DecodeInto(metadatascheme.Codecs.UniversalDeserializer(), body, list)
}
