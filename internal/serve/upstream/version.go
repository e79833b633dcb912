package upstream

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/version"
)

// Version returns the cluster's version, and the headers that came with it.
func (c *Client) Version(ctx context.Context) (info version.Info, _ http.Header, _ error) {
	resp, err := c.Get(ctx, "/version", nil, runtime.ContentTypeJSON)
	if err != nil {
		return info, nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	err = json.NewDecoder(io.LimitReader(resp.Body, maxStatusSize)).Decode(&info)
	return info, resp.Header, err
}
