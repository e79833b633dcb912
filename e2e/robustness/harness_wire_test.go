package robustness

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/coder/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// A reader sends requests, and puts each into the history with its answer.
type reader struct {
	name    string
	truth   *truth
	history *history
	// If set, these hear of a watch when it has been accepted, and of each event.
	onOpen  func(*read)
	onEvent func(event)
}

// send returns when the answer is over or ctx has ended.
func (c reader) send(ctx context.Context, to *replica, q request) *read {
	r := &read{request: q, client: c.name, replica: to.name, began: c.truth.now(q.resource)}
	if q.mode.watch && q.transport == overWebSocket {
		r.broken = c.overWebSocket(ctx, to, r)
	} else {
		r.broken = c.overHTTP(ctx, to, r)
	}
	r.ended, r.hungUp = c.truth.now(q.resource), ctx.Err() != nil
	c.history.add(r)
	return r
}

// sendWithin hangs up after d.
func (c reader) sendWithin(ctx context.Context, d time.Duration, to *replica, q request) *read {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	return c.send(ctx, to, q)
}

func (c reader) overHTTP(ctx context.Context, to *replica, r *read) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, to.first.URL+r.uri(), nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept", r.accept())
	resp, err := to.clients[route{r.caller, r.transport == overHTTP2}].Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	c.noteHeaders(r, resp)
	if resp.StatusCode != http.StatusOK || !r.mode.watch {
		return r.takeBody(resp)
	}

	body := bufio.NewReader(resp.Body)
	return c.takeEvents(r, func() ([]byte, error) {
		if !r.protobuf {
			return body.ReadBytes('\n')
		}
		var size uint32
		if err := binary.Read(body, binary.BigEndian, &size); err != nil {
			return nil, err
		}
		frame := make([]byte, size)
		_, err := io.ReadFull(body, frame)
		return frame, err
	})
}

func (c reader) overWebSocket(ctx context.Context, to *replica, r *read) error {
	conn, resp, err := websocket.Dial(ctx, to.first.URL+r.uri(), &websocket.DialOptions{
		HTTPClient: to.clients[route{caller: r.caller}],
		HTTPHeader: http.Header{"Accept": {r.accept()}},
	})
	if resp == nil {
		return err
	}
	c.noteHeaders(r, resp)
	if err != nil {
		return errors.Join(err, r.takeBody(resp))
	}
	defer func() { _ = conn.CloseNow() }()
	return c.takeEvents(r, func() ([]byte, error) {
		_, message, err := conn.Read(ctx)
		if websocket.CloseStatus(err) == websocket.StatusNormalClosure {
			err = io.EOF
		}
		return message, err
	})
}

func (c reader) noteHeaders(r *read, resp *http.Response) {
	r.answered, r.source = c.truth.now(r.resource), resp.Header.Get("X-Kubefan-Source")
	if resp.StatusCode >= http.StatusMultipleChoices {
		r.code = resp.StatusCode
	}
}

// takeBody reads a list or a refusal.
func (r *read) takeBody(resp *http.Response) error {
	if resp.Body == nil {
		return nil
	}
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	if r.code != 0 {
		status := metav1.Status{Message: string(body)}
		_ = r.decode(body, &status) // a refusal from kube-apiserver's filters may be plain text
		r.message = status.Message
		return nil
	}
	var list metav1.PartialObjectMetadataList
	if r.garbled = r.decode(body, &list); r.garbled == nil {
		r.accepted, r.page = true, page{rv: number(list.ResourceVersion), next: list.Continue}
		for i := range list.Items {
			r.page.objects = append(r.page.objects, objectOf(&list.Items[i]))
		}
	}
	return nil
}

func (c reader) takeEvents(r *read, next func() ([]byte, error)) error {
	r.accepted = true
	if c.onOpen != nil {
		c.onOpen(r)
	}
	for r.code == 0 && r.garbled == nil {
		frame, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		seen := len(r.events)
		r.garbled = r.takeEvent(frame)
		if c.onEvent != nil && len(r.events) > seen {
			c.onEvent(r.events[seen])
		}
	}
	return nil
}

func (r *read) takeEvent(frame []byte) (err error) {
	var e metav1.WatchEvent
	if r.protobuf {
		err = e.Unmarshal(frame)
	} else {
		err = json.Unmarshal(frame, &e)
	}
	if err != nil {
		return err
	}

	if watch.EventType(e.Type) == watch.Error {
		var status metav1.Status
		if err := r.decode(e.Object.Raw, &status); err != nil || status.Code == 0 {
			return fmt.Errorf("an ERROR event holds %q", e.Object.Raw)
		}
		r.code, r.message = int(status.Code), status.Message
		return nil
	}
	var o metav1.PartialObjectMetadata
	if err := r.decode(e.Object.Raw, &o); err != nil {
		return err
	}
	r.events = append(r.events, event{watch.EventType(e.Type), objectOf(&o), o.Annotations[metav1.InitialEventsAnnotationKey] == "true"})
	return nil
}

// decode reads as much of an object as into has fields for. Metadata has the same
// name and number in every kind.
func (f form) decode(data []byte, into interface{ Unmarshal([]byte) error }) error {
	if !f.protobuf {
		return json.Unmarshal(data, into)
	}
	data, ok := bytes.CutPrefix(data, []byte("k8s\x00"))
	if !ok {
		return errors.New("the object is not in Kubernetes' protobuf envelope")
	}
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(data); err != nil {
		return err
	}
	return into.Unmarshal(envelope.Raw)
}
