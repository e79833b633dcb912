package routes

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	nodev1alpha1 "github.com/kubefan/kubefan/api/node/v1alpha1"
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/kubelet"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	nodeAPIVersion = nodev1alpha1.GroupName + "/" + nodev1alpha1.Version
	statsPath      = "/apis/" + nodeAPIVersion + "/" + nodev1alpha1.StatsResource
)

var statsResource = schema.GroupResource{Group: nodev1alpha1.GroupName, Resource: nodev1alpha1.StatsResource}

// Both routes are matched whole. RequestInfo also reads paths that kube-apiserver does
// not serve, such as statistics in a namespace, which its administrator would be allowed.
func isLog(r *reads.Request) bool {
	return r.Info.Subresource == "log" && r.URL.Path == "/api/v1/namespaces/"+r.Info.Namespace+"/pods/"+r.Info.Name+"/log"
}

func isStats(r *reads.Request) bool {
	return r.URL.Path == statsPath || r.Info.Verb == "get" && r.URL.Path == statsPath+"/"+r.Info.Name
}

// tokenForKubelet authorizes a request, and returns the caller's token if it has one.
func (s *Server) tokenForKubelet(r *reads.Request) (string, error) {
	lease, err := s.options.Reads.Authorize(r)
	if err != nil {
		return "", err
	}
	defer lease.Release()
	// Grace covers only what had not changed when the lease lapsed.
	if horizon, _ := lease.Horizon(); !horizon.After(time.Now()) {
		return "", upstream.Unavailable(errors.New("the caller's access cannot be confirmed"))
	}
	identity, err := s.options.Reads.Access.Identity(r.Context(), r.Caller, r.Info)
	return identity.Token, err
}

func (s *Server) serveLog(w *guardedWriter, r *reads.Request) error {
	token, err := s.tokenForKubelet(r)
	if err != nil {
		return err
	}
	pod, err := s.localPod(r)
	if err != nil {
		return err
	}
	log, err := s.options.Node.Kubelet.Log(r.Context(), token, pod, r.URL.Query())
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	s.describeAnswer(w, r, &reads.Answer{Forwarded: true})
	if wsstream.IsWebSocketRequest(r.Request) {
		// Without the buffer it would drop the bytes that come together with io.EOF.
		_ = wsstream.NewReader(bufio.NewReader(log), true, wsstream.NewDefaultReaderProtocols()).Copy(w.ResponseWriter, r.Request)
		return nil
	}
	setContentType(w, "text/plain")
	w.WriteHeader(http.StatusOK)
	if err = w.FlushError(); err == nil {
		_, err = io.Copy(flushingWriter{w}, log)
	}
	abortOn(r.Request, err)
	return nil
}

type flushingWriter struct{ w *guardedWriter }

func (f flushingWriter) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err == nil {
		err = f.w.FlushError()
	}
	return n, err
}

// localPod returns the pod that a request names, if it is on this node.
func (s *Server) localPod(r *reads.Request) (*corev1.Pod, error) {
	resource := s.options.Reads.Catalog.Lookup(view.Pods.WithVersion("v1"))
	pods, err := s.options.Reads.Views.Open(r.Context(), r.Node, resource, wire.Protobuf, r.Arrived)
	if err != nil {
		return nil, err
	}
	object, err := pods.Mirror.Get(wire.Key(r.Info.Namespace, r.Info.Name))
	if err != nil {
		return nil, upstream.Unavailable(err)
	}
	if object == nil {
		return nil, apierrors.NewNotFound(view.Pods, r.Info.Name)
	}
	var pod corev1.Pod
	return &pod, pod.Unmarshal(wire.ProtobufBody(object))
}

// rawStats is nodev1alpha1.Stats with the kubelet's own bytes.
type rawStats struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	kubelet.Summary   `json:",inline"`
}

func (s *Server) serveStats(w *guardedWriter, r *reads.Request) error {
	token, err := s.tokenForKubelet(r)
	if err != nil {
		return err
	}
	if r.IsWatch() {
		return apierrors.NewMethodNotSupported(statsResource, r.Info.Verb)
	}
	selected, err := selectsStats(r)
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}

	list := listOf[rawStats]{TypeMeta: metav1.TypeMeta{APIVersion: nodeAPIVersion, Kind: nodev1alpha1.StatsKind + "List"}, Items: []rawStats{}}
	if selected {
		summary, err := s.options.Node.Kubelet.Summary(r.Context(), token, statsResource, r.Node)
		if err != nil {
			return err
		}
		list.Items = append(list.Items, rawStats{
			metav1.TypeMeta{APIVersion: nodeAPIVersion, Kind: nodev1alpha1.StatsKind},
			metav1.ObjectMeta{Name: r.Node, CreationTimestamp: metav1.Now()},
			summary,
		})
	}
	var answer any = list
	if !r.IsList() {
		if !selected {
			return apierrors.NewNotFound(statsResource, r.Info.Name)
		}
		answer = list.Items[0]
	}
	s.describeAnswer(w, r, &reads.Answer{Forwarded: true})
	w.Header().Set("Cache-Control", noCache)
	responsewriters.WriteRawJSON(http.StatusOK, answer, w)
	return nil
}

// selectsStats reports whether a get or list is of the one object, which has no labels.
func selectsStats(r *reads.Request) (bool, error) {
	if !r.IsList() {
		return r.Info.Name == r.Node, nil
	}
	query := r.URL.Query()
	label, labelErr := labels.Parse(query.Get("labelSelector"))
	field, fieldErr := fields.ParseSelector(query.Get("fieldSelector"))
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return false, err
	}
	selection, err := selector.New(selector.MetadataOnly, "", label, field)
	return err == nil && selection.Matches(&selector.Attributes{Name: r.Node}), err
}
