package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/version"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A Selection is part of a resource, for a server that keeps only that.
type Selection struct {
	Path, FieldSelector string
	Encoding            wire.Encoding
	Schema              *selector.Schema
	// Quiet says that a watch of it has no regular bookmarks, so silence means nothing.
	Quiet bool
}

// Follow makes one watch and passes on its events. The watch starts after rv, or if that
// is zero with the current state and the bookmark that ends it. A clean end is no error.
func (c *Client) Follow(ctx context.Context, of Selection, rv uint64, apply func(wire.Event, *wire.Object) error) error {
	query := resumeFrom(rv)
	if rv == 0 {
		query = url.Values{"sendInitialEvents": {"true"}, "resourceVersionMatch": {string(metav1.ResourceVersionMatchNotOlderThan)}}
	}
	if of.FieldSelector != "" {
		query.Set("fieldSelector", of.FieldSelector)
	}
	patience := silenceTimeout
	if of.Quiet {
		patience += 2 * minWatchTimeout
	}
	s, err := c.watch(ctx, of.Path, wire.Format{Encoding: of.Encoding}, query, patience)
	if err != nil {
		return err
	}
	defer s.close()
	for {
		event, o, err := s.next(of.Schema)
		if errors.Is(err, io.EOF) || errors.Is(err, errSilent) {
			return nil
		} else if err != nil {
			return err
		}
		if err := apply(event, o); err != nil {
			return err
		}
	}
}

// Version returns the cluster's version, and the headers that came with it.
func (c *Client) Version(ctx context.Context) (info version.Info, _ http.Header, _ error) {
	resp, err := c.get(ctx, "/version", nil, runtime.ContentTypeJSON)
	if err != nil {
		return info, nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	err = json.NewDecoder(io.LimitReader(resp.Body, maxStatusSize)).Decode(&info)
	return info, resp.Header, err
}
