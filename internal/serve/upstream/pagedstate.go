package upstream

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/serve/wire"
)

// statePageSize is that of client-go's pager.
const statePageSize = 500

// lacksStreamingLists reports whether a watch failed because the upstream cannot send an
// initial state and mark its end. It has the feature WatchList off, or an etcd as old as 3.4.
func lacksStreamingLists(err error) bool {
	return apierrors.IsInvalid(err) && strings.Contains(err.Error(), "sendInitialEvents") ||
		apierrors.IsInternalError(err) && strings.Contains(err.Error(), "RequestWatchProgress")
}

// readPagedState gives the events of a streaming list, from a paged list and then a watch.
func (s *Stream) readPagedState() wire.EventReader {
	var page wire.Page
	var listed bool
	return func() (wire.Event, error) {
		for len(page.Items) == 0 && (!listed || page.Meta.Continue != "") {
			var err error
			if page, err = s.listPage(page.Meta.Continue); err != nil {
				return wire.Event{}, err
			}
			listed = true
		}
		if len(page.Items) > 0 {
			item := page.Items[0]
			page.Items = page.Items[1:]
			return wire.Event{Type: watch.Added, Object: item}, nil
		}

		rv, err := strconv.ParseUint(page.Meta.ResourceVersion, 10, 64)
		if err != nil {
			return wire.Event{}, fmt.Errorf("%w: %w", ErrUnreadable, err)
		}
		s.read = func() (wire.Event, error) {
			if err := s.open(rv); err != nil {
				return wire.Event{}, err
			}
			return s.read()
		}
		return wire.Format{Encoding: s.of.Format.Encoding}.Bookmark(page.Empty, rv, true), nil
	}
}

func (s *Stream) listPage(token string) (wire.Page, error) {
	query := s.of.query()
	query.Set("limit", strconv.Itoa(statePageSize))
	if token != "" {
		query.Set("continue", token)
	}
	resp, err := s.client.Get(s.ctx, s.of.Path, query, s.of.Format.Accept(true))
	if err != nil {
		return wire.Page{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return wire.Page{}, err
	}
	s.Header = resp.Header
	if s.of.Format.Metadata != "" {
		return s.of.Format.Encoding.ReadPage(body, wire.MetadataKind)
	}
	return s.of.Format.Encoding.ReadPage(body, s.of.Kind)
}
