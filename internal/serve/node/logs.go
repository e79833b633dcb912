package node

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// isLog matches the route whole, as isStats does.
func isLog(r *reads.Request) bool {
	return r.Info.Subresource == "log" && r.URL.Path == "/api/v1/namespaces/"+r.Info.Namespace+"/pods/"+r.Info.Name+"/log"
}

func (n *Node) serveLog(w *routes.Response, r *reads.Request) error {
	token, err := n.tokenForKubelet(r)
	if err != nil {
		return err
	}
	pod, err := n.localPod(r)
	if err != nil {
		return err
	}
	log, err := n.kubelet.openLog(r.Context(), token, pod, r.URL.Query())
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	w.Describe(r, &reads.Answer{Forwarded: true})
	if wsstream.IsWebSocketRequest(r.Request) {
		// Without the buffer it would drop the bytes that come together with io.EOF.
		_ = wsstream.NewReader(bufio.NewReader(log), true, wsstream.NewDefaultReaderProtocols()).Copy(w.ResponseWriter, r.Request)
		return nil
	}
	routes.SetContentType(w, "text/plain")
	w.WriteHeader(http.StatusOK)
	if err = w.FlushError(); err == nil {
		_, err = io.Copy(flushingWriter{w}, log)
	}
	routes.AbortOn(r.Request, err)
	return nil
}

// passOnLog has the upstream give the log of a pod on this node, as the caller.
func (n *Node) passOnLog(w *routes.Response, r *reads.Request) error {
	if err := n.access.Check(r.Context(), r.Caller, r.Info); err != nil {
		return err
	}
	if _, err := n.localPod(r); err != nil {
		return err
	}
	routes.Forward(n.access, n.client)(w, r)
	return nil
}

type flushingWriter struct{ w *routes.Response }

func (f flushingWriter) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err == nil {
		err = f.w.FlushError()
	}
	return n, err
}

// localPod returns the pod that a request names, if it is on this node.
func (n *Node) localPod(r *reads.Request) (*corev1.Pod, error) {
	pods, err := n.copies.Source(r.Context(), n.options.Name, view.Read{Resource: n.catalog.Lookup(view.Pods.WithVersion("v1")), Encoding: wire.Protobuf})
	if err != nil {
		return nil, err
	}
	object, err := pods.Get(wire.Key(r.Info.Namespace, r.Info.Name))
	if err != nil {
		return nil, upstream.Unavailable(err)
	}
	if object == nil {
		return nil, apierrors.NewNotFound(view.Pods, r.Info.Name)
	}
	var pod corev1.Pod
	return &pod, pod.Unmarshal(wire.ProtobufBody(object))
}

// openLog opens the log of one of a pod's containers. The options are the query of
// kube-apiserver's pods/NAME/log, of which insecureSkipTLSVerifyBackend has no effect.
func (c *kubeletClient) openLog(ctx context.Context, token string, pod *corev1.Pod, options url.Values) (io.ReadCloser, error) {
	query, err := logQuery(pod.Name, options)
	if err != nil {
		return nil, err
	}
	container, err := chooseContainer(pod, options.Get("container"))
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return c.get(ctx, token, "/containerLogs/"+pod.Namespace+"/"+pod.Name+"/"+container, query, corev1.Resource("pods/log"), pod.Name)
}

// logQuery checks the options, and spells them as the kubelet takes them.
func logQuery(pod string, options url.Values) (url.Values, error) {
	query := url.Values{}
	var problems field.ErrorList
	for _, name := range []string{"follow", "previous", "timestamps"} {
		var set bool
		if values := options[name]; runtime.Convert_Slice_string_To_bool(&values, &set, nil) == nil && set {
			query.Set(name, "true")
		}
	}
	for _, name := range []string{"tailLines", "limitBytes", "sinceSeconds"} {
		var n *int64
		values := options[name]
		switch err := runtime.Convert_Slice_string_To_Pointer_int64(&values, &n, nil); {
		case err != nil:
			return nil, apierrors.NewBadRequest(err.Error())
		case n == nil:
		case name == "tailLines" && *n < 0:
			problems = append(problems, field.Invalid(field.NewPath(name), *n, "must be greater than or equal to 0"))
		case name != "tailLines" && *n < 1:
			problems = append(problems, field.Invalid(field.NewPath(name), *n, "must be greater than 0"))
		default:
			query.Set(name, fmt.Sprint(*n))
		}
	}
	if options.Has("sinceTime") {
		var since metav1.Time
		if err := since.UnmarshalQueryParameter(options.Get("sinceTime")); err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
		if query.Set("sinceTime", since.UTC().Format(time.RFC3339)); options.Has("sinceSeconds") {
			problems = append(problems, field.Forbidden(field.NewPath(""), "at most one of `sinceTime` or `sinceSeconds` may be specified"))
		}
	}
	if options.Has("stream") { // whether there is a choice of streams is up to the kubelet
		query.Set("stream", options.Get("stream"))
	}
	if len(problems) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "PodLogOptions"}, pod, problems)
	}
	return query, nil
}

func chooseContainer(pod *corev1.Pod, asked string) (string, error) {
	var names []string
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		names = append(names, c.Name)
	}
	for _, c := range pod.Spec.EphemeralContainers {
		names = append(names, c.Name)
	}
	switch {
	case slices.Contains(names, asked):
		return asked, nil
	case asked != "":
		return "", errors.New("container " + asked + " is not valid for pod " + pod.Name)
	case len(pod.Spec.Containers) == 1:
		return pod.Spec.Containers[0].Name, nil
	default:
		return "", fmt.Errorf("a container name must be specified for pod %s, choose one of: %s", pod.Name, names)
	}
}
