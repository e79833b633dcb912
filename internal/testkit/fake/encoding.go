package fake

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

// An encoding is the media type of JSON or of protobuf.
type encoding string

const inJSON, inProtobuf = encoding(runtime.ContentTypeJSON), encoding(runtime.ContentTypeProtobuf)

func encodingFor(r *http.Request) encoding {
	if strings.HasPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
		return inProtobuf
	}
	return inJSON
}

func (e encoding) encode(o runtime.Object) []byte {
	if e == inJSON {
		return toJSON(o)
	}
	data, err := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), o)
	check(err)
	return data
}

// frame returns an event as it stands in a watch.
func (e encoding) frame(t watch.EventType, o runtime.Object) []byte {
	event := &metav1.WatchEvent{Type: string(t), Object: runtime.RawExtension{Raw: e.encode(o)}}
	if e == inJSON {
		return append(toJSON(event), '\n')
	}
	data, err := event.Marshal()
	check(err)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...)
}

func (e encoding) respond(o runtime.Object) *http.Response {
	return newResponse(http.StatusOK, string(e), io.NopCloser(bytes.NewReader(e.encode(o))))
}

func respondWithJSON(code int, body any) *http.Response {
	return newResponse(code, runtime.ContentTypeJSON, io.NopCloser(bytes.NewReader(toJSON(body))))
}

func respondWithError(err *apierrors.StatusError) *http.Response {
	resp := respondWithJSON(int(err.ErrStatus.Code), statusOf(err))
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		resp.Header.Set("Retry-After", strconv.Itoa(seconds))
	}
	return resp
}

func newResponse(code int, contentType string, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {contentType}}, Body: body, ContentLength: -1}
}

func statusOf(err *apierrors.StatusError) *metav1.Status {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return &status
}

func toJSON(value any) []byte {
	data, err := json.Marshal(value)
	check(err)
	return data
}

// check takes an error that only a fault in this package can cause.
func check(err error) {
	if err != nil {
		panic(err)
	}
}
