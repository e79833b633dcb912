package main

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// A synthetic upstream has more pods, and changes them faster, than
// kube-apiserver could here. It makes each pod from a real one when it is
// needed, and passes every request that is not for pods to the real cluster.
//
// Its history is arithmetic: versions 1 to pods create the pods in order, and
// each later version v updates the pod podAt(v).
type synthetic struct {
	samples []corev1.Pod
	pods    int
	server  *httptest.Server

	mu       sync.Mutex    // guards the fields below
	head     uint64        // the newest version
	advanced chan struct{} // closed and replaced when head moves
}

func (r *rig) startSynthetic(ctx context.Context, pods int) (*synthetic, error) {
	samples, err := r.samplePods(ctx)
	if err != nil {
		return nil, err
	}
	cluster := r.sandbox.Anonymous()
	clusterURL, err := url.Parse(cluster.Host)
	if err != nil {
		return nil, err
	}
	proxy := httputil.NewSingleHostReverseProxy(clusterURL)
	proxy.ErrorLog = log.New(io.Discard, "", 0) // it would report each watch that is cut at the end
	if proxy.Transport, err = rest.TransportFor(cluster); err != nil {
		return nil, err
	}

	u := &synthetic{samples: samples.Items, pods: pods, head: uint64(pods), advanced: make(chan struct{})}
	mux := http.NewServeMux()
	mux.Handle("/", proxy)
	mux.HandleFunc("GET /api/v1/pods", u.servePods)
	mux.HandleFunc("GET /api/v1/namespaces/{namespace}/pods", u.servePods)
	u.server = httptest.NewUnstartedServer(mux)
	u.server.EnableHTTP2 = true
	u.server.StartTLS()
	return u, nil
}

func (u *synthetic) config() *rest.Config {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: u.server.Certificate().Raw})
	return &rest.Config{Host: u.server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
}

// podAt returns the pod that a version is of. Updates stride by a prime, so that
// neighbours in time are not neighbours in memory.
func (u *synthetic) podAt(version uint64) int {
	if version <= uint64(u.pods) {
		return int(version - 1)
	}
	return int(version * 7919 % uint64(u.pods))
}

// state returns the version of every pod as of head.
func (u *synthetic) state(head uint64) []uint64 {
	versions := make([]uint64, u.pods)
	for v := uint64(1); v <= head; v++ {
		versions[u.podAt(v)] = v
	}
	return versions
}

func (u *synthetic) object(version uint64) *corev1.Pod {
	i := u.podAt(version)
	pod := u.samples[i%len(u.samples)]
	pod.Name, pod.Spec.NodeName = podName(i), nodeName(i)
	pod.UID = types.UID(fmt.Sprintf("%s%012x", pod.UID[:24], i))
	pod.ResourceVersion = strconv.FormatUint(version, 10)
	pod.Labels = maps.Clone(pod.Labels)
	pod.Labels[instanceLabel] = pod.Name
	return &pod
}

func (u *synthetic) current() (head uint64, advanced <-chan struct{}) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.head, u.advanced
}

// advance makes n updates at once.
func (u *synthetic) advance(n int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.head += uint64(n)
	close(u.advanced)
	u.advanced = make(chan struct{})
}

// servePods answers what a gateway asks: a streaming list or a watch of all
// pods, and the list for an absent name by which it learns the current version.
func (u *synthetic) servePods(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	switch {
	case query.Has("watch") && query.Get("fieldSelector") == "":
		w.Header().Set("Content-Type", string(protobufEncoding)+";stream=watch")
		_ = u.serveWatch(r.Context(), w, query) // the gateway sees the watch end
	case !query.Has("watch") && query.Get("fieldSelector") != "":
		head, _ := u.current()
		list, err := wrap("PodList", &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: fmt.Sprint(head)}})
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", string(protobufEncoding))
		_, _ = w.Write(list)
	default:
		http.Error(w, "the synthetic upstream does not serve "+r.URL.RequestURI(), http.StatusNotImplemented)
	}
}

func (u *synthetic) serveWatch(ctx context.Context, w http.ResponseWriter, query url.Values) error {
	if seconds, err := strconv.Atoi(query.Get("timeoutSeconds")); err == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(seconds)*time.Second)
		defer cancel()
	}
	send := func(eventType watch.EventType, pod *corev1.Pod) error {
		frame, err := podFrame(eventType, pod)
		if err == nil {
			_, err = w.Write(frame)
		}
		return err
	}

	sent, _ := strconv.ParseUint(query.Get("resourceVersion"), 10, 64)
	var bookmark corev1.Pod
	if sent == 0 || query.Get("sendInitialEvents") == "true" {
		sent, _ = u.current()
		for _, version := range u.state(sent) {
			if err := send(watch.Added, u.object(version)); err != nil {
				return err
			}
		}
		bookmark.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	}
	for {
		bookmark.ResourceVersion = fmt.Sprint(sent)
		if err := errors.Join(send(watch.Bookmark, &bookmark), http.NewResponseController(w).Flush()); err != nil {
			return err
		}
		bookmark.Annotations = nil

		head, advanced := u.current()
		for head <= sent {
			select {
			case <-advanced:
				head, advanced = u.current()
			case <-ctx.Done():
				return nil
			}
		}
		for ; sent < head; sent++ {
			if err := send(watch.Modified, u.object(sent+1)); err != nil {
				return err
			}
		}
	}
}
