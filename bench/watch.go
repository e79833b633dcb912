package main

import (
	"compress/gzip"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// watchesPerConnection is the most that kube-apiserver allows on one by default.
const watchesPerConnection = 100

// A selection says which pods a watch is for. The zero selection is all of them.
type selection struct{ labels, fields string }

func byName(pod int) selection { return selection{fields: "metadata.name=" + podName(pod)} }

// A stream is an open watch, in protobuf.
type stream struct {
	// readEvent returns the next WatchEvent, which is valid until it is called again.
	readEvent func() ([]byte, error)
}

// streamOf returns the stream in the body of a plain watch.
func streamOf(body io.Reader) *stream {
	var frame []byte
	return &stream{readEvent: func() ([]byte, error) {
		var length [4]byte
		if _, err := io.ReadFull(body, length[:]); err != nil {
			return nil, err
		}
		n := int(binary.BigEndian.Uint32(length[:]))
		frame = slices.Grow(frame[:0], n)[:n]
		if _, err := io.ReadFull(body, frame); err != nil {
			return nil, fmt.Errorf("in the middle of an event: %w", err)
		}
		return frame, nil
	}}
}

// watch opens a watch as a reflector does, with bookmarks. From version 0 it
// begins with the pods that exist. It lasts until ctx ends or c is closed.
func (c *client) watch(ctx context.Context, of selection, version uint64) (*stream, error) {
	response, err := c.readPods(ctx, format{encoding: protobufEncoding}, url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {fmt.Sprint(version)},
		"labelSelector": {of.labels}, "fieldSelector": {of.fields},
	})
	if err != nil {
		return nil, err
	}
	return streamOf(response.Body), nil
}

// streamingList opens a watch with client-go's defaults, as an informer does at its start.
func (c *client) streamingList(ctx context.Context, path string, query url.Values) (*stream, error) {
	maps.Copy(query, url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"}, "sendInitialEvents": {"true"},
		"resourceVersionMatch": {string(metav1.ResourceVersionMatchNotOlderThan)},
	})
	response, err := c.read(ctx, path, clientDefaults, query)
	if err != nil {
		return nil, err
	}
	body := io.Reader(response.Body)
	if response.Header.Get("Content-Encoding") == "gzip" {
		body, err = gzip.NewReader(body)
	}
	return streamOf(body), err
}

// readState reads the initial state of a streaming list, and returns its size and resourceVersion.
func (s *stream) readState() (objects int, version uint64, _ error) {
	for ; ; objects++ {
		event, err := s.readEvent()
		if err != nil {
			return 0, 0, err
		}
		switch object, got := unwrap(field(event, eventObjectField, extensionField)), watch.EventType(field(event, eventTypeField)); got {
		case watch.Added:
		case watch.Bookmark:
			return objects, versionOf(object), nil
		default:
			return 0, 0, fmt.Errorf("unexpected %q event in an initial state: %.300q", got, object)
		}
	}
}

// next returns the resourceVersion of the next event that is not a bookmark,
// which must be of the wanted type. An ERROR event becomes a StatusError, and
// the end of the watch io.EOF.
func (s *stream) next(want watch.EventType) (uint64, error) {
	for {
		event, err := s.readEvent()
		if err != nil {
			return 0, err
		}
		object := unwrap(field(event, eventObjectField, extensionField))
		switch got := watch.EventType(field(event, eventTypeField)); got {
		case watch.Bookmark:
		case watch.Error:
			return 0, statusError(object)
		case want:
			return versionOf(object), nil
		default:
			return 0, fmt.Errorf("unexpected %q event for %q", got, field(object, metadataField, nameField))
		}
	}
}

// expectUpdate requires that the next event is the update to this version.
func (s *stream) expectUpdate(version uint64) error {
	got, err := s.next(watch.Modified)
	if err == nil && got != version {
		err = fmt.Errorf("received version %d, want %d", got, version)
	}
	return err
}

func statusError(encoded []byte) error {
	var status metav1.Status
	if err := status.Unmarshal(encoded); err != nil {
		return err
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// A crowd is a number of callers, each with its own connection to one server.
type crowd []*client

func (r *rig) connectCrowd(ctx context.Context, s *server, callers int) (crowd, error) {
	tokens, err := r.callers(ctx, callers)
	if err != nil {
		return nil, err
	}
	return s.connectAll(ctx, tokens)
}

// connectAll opens a connection for each token.
func (s *server) connectAll(ctx context.Context, tokens []string) (crowd, error) {
	clients := make(crowd, len(tokens))
	err := inParallel(len(tokens), 8, func(i int) (err error) {
		clients[i], err = s.connect(ctx, tokens[i])
		return err
	})
	if err != nil {
		clients.close()
		return nil, err
	}
	return clients, nil
}

func (clients crowd) close() {
	for _, c := range clients {
		if c != nil {
			c.close()
		}
	}
}

func connectionsFor(watches int) int {
	return (watches + watchesPerConnection - 1) / watchesPerConnection
}

// open calls do for each of n watches, which it deals out evenly. Each client
// opens its own one after another, and all clients do so at once.
func (clients crowd) open(n int, do func(c *client, i int) error) error {
	return inParallel(len(clients), len(clients), func(k int) error {
		for i := k * n / len(clients); i < (k+1)*n/len(clients); i++ {
			if err := do(clients[k], i); err != nil {
				return fmt.Errorf("opening watch %d: %w", i, err)
			}
		}
		return nil
	})
}

// watchByName opens n watches, watch i on pod i%pods, and reads the first event
// of each. With at least watchesPerConnection pods, no two watches have both
// their caller and their pod in common.
func (clients crowd) watchByName(ctx context.Context, n, pods int) ([]*stream, error) {
	streams := make([]*stream, n)
	return streams, clients.open(n, func(c *client, i int) (err error) {
		if streams[i], err = c.watch(ctx, byName(i%pods), 0); err == nil {
			_, err = streams[i].next(watch.Added)
		}
		return err
	})
}
