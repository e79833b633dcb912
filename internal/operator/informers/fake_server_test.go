package informers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

// A fakeServer serves lists and watches of Secrets from memory, as an http.RoundTripper. It opens
// no socket, so it works inside a synctest bubble.
//
// Tests name a filter by a string such as "all", "tier=web" or "ns:a tier=web field:type=tls". The
// same string makes a Term, and picks the requests to pause or to refuse.
type fakeServer struct {
	mu sync.Mutex // guards the fields below

	// history[n] is the change at revision n+1. Nothing before compacted can be read.
	history   []storedChange
	compacted int
	changed   chan struct{} // closed and replaced whenever a watch may have something to do

	notServed   bool
	noBookmarks bool
	paused      map[string]int // by filter, the last revision that may be sent
	failures    map[string]*apierrors.StatusError
	watches     map[*fakeWatch]struct{} // those of informers; probes are left out
	requests    []string
}

// A storedChange has a nil old for a creation, and a nil new for a deletion. Both are nil for a
// write to some other resource.
type storedChange struct{ old, new *corev1.Secret }

func newFakeServer() *fakeServer {
	return &fakeServer{
		history:  make([]storedChange, 1),
		changed:  make(chan struct{}),
		paused:   map[string]int{},
		failures: map[string]*apierrors.StatusError{},
		watches:  map[*fakeWatch]struct{}{},
	}
}

// edit calls f under the lock, and then wakes the watches.
func (s *fakeServer) edit(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	close(s.changed)
	s.changed = make(chan struct{})
}

// keyNamed turns "name" or "namespace/name" into a key.
func keyNamed(name string) types.NamespacedName {
	if namespace, name, ok := strings.Cut(name, "/"); ok {
		return types.NamespacedName{Namespace: namespace, Name: name}
	}
	return types.NamespacedName{Namespace: metav1.NamespaceDefault, Name: name}
}

// put creates or replaces a Secret with labels such as "tier=web,team=a", and returns it as stored.
func (s *fakeServer) put(name, labelList string, changes ...func(*corev1.Secret)) *corev1.Secret {
	set, err := labels.ConvertSelectorToLabelsMap(labelList)
	if err != nil {
		panic(err)
	}
	key := keyNamed(name)
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, Labels: set},
	}
	for _, change := range changes {
		change(secret)
	}
	s.edit(func() {
		secret.ResourceVersion = strconv.Itoa(len(s.history) + 1)
		secret.UID = types.UID("uid-" + secret.ResourceVersion)
		old := s.stateAt(len(s.history))[key]
		if old != nil {
			secret.UID = old.UID
		}
		s.history = append(s.history, storedChange{old, secret})
	})
	return secret.DeepCopy()
}

func (s *fakeServer) delete(name string) {
	s.edit(func() {
		s.history = append(s.history, storedChange{old: s.stateAt(len(s.history))[keyNamed(name)]})
	})
}

// writeOtherResource raises the revision with no event for any watch of Secrets.
func (s *fakeServer) writeOtherResource() {
	s.edit(func() { s.history = append(s.history, storedChange{}) })
}

func (s *fakeServer) stateAt(revision int) map[types.NamespacedName]*corev1.Secret {
	state := map[types.NamespacedName]*corev1.Secret{}
	for _, c := range s.history[:revision] {
		if c.new != nil {
			state[keyOf(c.new)] = c.new
		} else if c.old != nil {
			delete(state, keyOf(c.old))
		}
	}
	return state
}

// pause holds back everything that informers with this filter would be sent, including their first
// list. Plain lists and probes are still answered.
func (s *fakeServer) pause(filter string)  { s.edit(func() { s.paused[filter] = 0 }) }
func (s *fakeServer) resume(filter string) { s.edit(func() { delete(s.paused, filter) }) }

// releaseUpTo lets a paused watch send the changes up to that of one Secret, and no more. If it
// has yet to send its first list, that list is of the state at that change.
func (s *fakeServer) releaseUpTo(filter string, last *corev1.Secret) {
	s.edit(func() { s.paused[filter] = int(parseRevision(last.ResourceVersion)) })
}

// releaseOne lets a paused watch that has sent its list advance by one revision.
func (s *fakeServer) releaseOne(filter string) {
	s.edit(func() {
		for w := range s.watches {
			if w.filter == filter {
				w.released = min(w.sent+1, len(s.history))
			}
		}
	})
}

var (
	errForbidden   = apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no grant"))
	errUnavailable = apierrors.NewServiceUnavailable("try later")
	errExpired     = apierrors.NewResourceExpired("too old resource version")
)

// refuse fails new requests with this filter until allow is called. Open watches go on.
func (s *fakeServer) refuse(filter string, err *apierrors.StatusError) {
	s.edit(func() { s.failures[filter] = err })
}

func (s *fakeServer) allow(filter string) { s.edit(func() { delete(s.failures, filter) }) }

// expire ends the watches with this filter with a 410, so that their informers list again. What a
// pause has held back is lost, and the pause is over.
func (s *fakeServer) expire(filter string) {
	s.edit(func() {
		delete(s.paused, filter)
		for w := range s.watches {
			w.expired = w.expired || w.filter == filter
		}
	})
}

// compact makes every revision but the present one unreadable for lists.
func (s *fakeServer) compact() { s.edit(func() { s.compacted = len(s.history) }) }

// restore goes back to the revision of a Secret, as a restore of etcd does. Open watches notice
// nothing, and wait for revisions that the server no longer has.
func (s *fakeServer) restore(to *corev1.Secret) {
	s.edit(func() { s.history = s.history[:parseRevision(to.ResourceVersion)] })
}

// watched returns the filters of the informers' open watches, sorted.
func (s *fakeServer) watched() (filters []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.watches {
		filters = append(filters, w.filter)
	}
	slices.Sort(filters)
	return filters
}

// takeRequests returns the requests for Secrets since the last call, sorted. They read like
// "watch tier=web", "probe all" and "list tier=db name=a at=7".
func (s *fakeServer) takeRequests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := s.requests
	s.requests = nil
	slices.Sort(requests)
	return requests
}

// A fakeRequest is a parsed list or watch.
type fakeRequest struct {
	metav1.ListOptions
	filter       string // as tests name it, without any requirement on the name
	name         string
	matches      func(*corev1.Secret) bool
	metadataOnly bool
}

func parseFakeRequest(r *http.Request) (*fakeRequest, error) {
	request := &fakeRequest{metadataOnly: strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata")}
	if err := scheme.ParameterCodec.DecodeParameters(r.URL.Query(), corev1.SchemeGroupVersion, &request.ListOptions); err != nil {
		return nil, err
	}
	label, labelErr := labels.Parse(request.LabelSelector)
	field, fieldErr := fields.ParseSelector(request.FieldSelector)
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return nil, err
	}

	var parts []string
	var namespace string
	if rest, ok := strings.CutPrefix(r.URL.Path, "/api/v1/namespaces/"); ok {
		namespace, _, _ = strings.Cut(rest, "/")
	}
	request.name, _ = field.RequiresExactMatch("metadata.name")
	// A look-up of one name adds that object's namespace to the filter. Tests use the default
	// namespace only with filters that name none.
	if namespace != "" && namespace != metav1.NamespaceDefault {
		parts = append(parts, "ns:"+namespace)
	}
	if !label.Empty() {
		parts = append(parts, label.String())
	}
	if secretType, ok := field.RequiresExactMatch("type"); ok {
		parts = append(parts, "field:type="+secretType)
	}
	if request.filter = strings.Join(parts, " "); len(parts) == 0 {
		request.filter = "all"
	}
	request.matches = func(secret *corev1.Secret) bool {
		return secret != nil && (namespace == "" || namespace == secret.Namespace) && label.Matches(labels.Set(secret.Labels)) &&
			field.Matches(fields.Set{"metadata.namespace": secret.Namespace, "metadata.name": secret.Name, "type": string(secret.Type)})
	}
	return request, nil
}

func (r *fakeRequest) isProbe() bool {
	return r.Watch && r.TimeoutSeconds != nil && *r.TimeoutSeconds == probeSeconds
}

func (r *fakeRequest) String() string {
	switch {
	case r.isProbe():
		return "probe " + r.filter
	case r.Watch:
		return "watch " + r.filter
	}
	text := "list " + r.filter
	if r.name != "" {
		text += " name=" + r.name
	}
	if r.ResourceVersion != "" {
		text += " at=" + r.ResourceVersion
	}
	return text
}

// encode returns a Secret in the form that the request asked for.
func (r *fakeRequest) encode(secret *corev1.Secret) any {
	if r.metadataOnly {
		return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"}, ObjectMeta: secret.ObjectMeta}
	}
	return secret
}

func (s *fakeServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case r.URL.Path == "/api/v1" && !s.notServed:
		return respond(http.StatusOK, metav1.APIResourceList{GroupVersion: "v1", APIResources: []metav1.APIResource{{Name: "secrets", Kind: "Secret", Namespaced: true}}})
	case strings.HasPrefix(r.URL.Path, "/apis/"): // the catalog's watches
		return respondWithError(errForbidden)
	case !strings.HasSuffix(r.URL.Path, "/secrets") || s.notServed:
		return respondWithError(apierrors.NewNotFound(schema.GroupResource{}, ""))
	}

	request, err := parseFakeRequest(r)
	if err != nil {
		return nil, err
	}
	s.requests = append(s.requests, request.String())
	switch {
	case s.failures[request.filter] != nil:
		return respondWithError(s.failures[request.filter])
	case request.Watch:
		return s.startWatch(r.Context(), request), nil
	default:
		return s.list(request)
	}
}

func (s *fakeServer) list(r *fakeRequest) (*http.Response, error) {
	at := len(s.history)
	if r.ResourceVersionMatch == metav1.ResourceVersionMatchExact {
		if at = int(parseRevision(r.ResourceVersion)); at < s.compacted {
			return respondWithError(errExpired)
		}
	}
	items := []any{}
	for _, secret := range s.matching(r, at) {
		items = append(items, r.encode(secret))
	}
	list := map[string]any{"apiVersion": "v1", "kind": "SecretList", "metadata": metav1.ListMeta{ResourceVersion: strconv.Itoa(at)}, "items": items}
	if r.metadataOnly {
		list["apiVersion"], list["kind"] = "meta.k8s.io/v1", "PartialObjectMetadataList"
	}
	return respond(http.StatusOK, list)
}

func (s *fakeServer) matching(r *fakeRequest, revision int) []*corev1.Secret {
	return slices.DeleteFunc(slices.Collect(maps.Values(s.stateAt(revision))), func(secret *corev1.Secret) bool { return !r.matches(secret) })
}

func respond(code int, body any) (*http.Response, error) {
	data, err := json.Marshal(body)
	return newResponse(code, io.NopCloser(bytes.NewReader(data))), err
}

func respondWithError(err *apierrors.StatusError) (*http.Response, error) {
	return respond(int(err.ErrStatus.Code), statusOf(err))
}

func newResponse(code int, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}
}

func statusOf(err *apierrors.StatusError) metav1.Status {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return status
}

// A fakeWatch is one open watch. The server's lock guards its fields.
type fakeWatch struct {
	*fakeRequest
	sent        int // the revision up to which it has been sent everything
	released    int // the revision up to which releaseOne lets it go despite a pause
	owesList    bool
	bookmarkDue bool
	expired     bool
}

type fakeEvent struct {
	Type   watch.EventType `json:"type"`
	Object any             `json:"object"`
}

// watchBody ends a watch when the client closes its response.
type watchBody struct {
	io.Reader
	cancel func()
}

func (b watchBody) Close() error {
	b.cancel()
	return nil
}

// startWatch answers a watch. Like kube-apiserver, it sends a bookmark two seconds before the
// timeout. It sends no periodic ones, so that tests meet informers at their quietest.
func (s *fakeServer) startWatch(ctx context.Context, r *fakeRequest) *http.Response {
	w := &fakeWatch{fakeRequest: r, sent: int(parseRevision(r.ResourceVersion)), owesList: r.SendInitialEvents != nil}
	if !r.isProbe() {
		s.watches[w] = struct{}{}
	}
	timeout := time.Duration(*r.TimeoutSeconds) * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.Close() })

	go func() {
		defer cancel()
		defer s.edit(func() { delete(s.watches, w) })
		bookmark := time.After(timeout - 2*time.Second)
		for {
			s.mu.Lock()
			events, changed := s.nextEvents(w), s.changed
			s.mu.Unlock()
			for _, event := range events {
				if json.NewEncoder(writer).Encode(event) != nil || event.Type == watch.Error {
					return
				}
			}
			select {
			case <-ctx.Done():
				return
			case <-changed:
			case <-bookmark:
				s.edit(func() { w.bookmarkDue = w.AllowWatchBookmarks && !s.noBookmarks })
			}
		}
	}()
	return newResponse(http.StatusOK, watchBody{reader, cancel})
}

func (s *fakeServer) nextEvents(w *fakeWatch) (events []fakeEvent) {
	add := func(t watch.EventType, secret *corev1.Secret) {
		events = append(events, fakeEvent{t, w.encode(secret)})
	}
	addBookmark := func(annotations map[string]string) {
		add(watch.Bookmark, &corev1.Secret{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
			ObjectMeta: metav1.ObjectMeta{ResourceVersion: strconv.Itoa(w.sent), Annotations: annotations},
		})
	}
	upTo, paused := s.paused[w.filter]
	if paused = paused && !w.isProbe(); !paused {
		upTo = len(s.history)
	}
	switch {
	case w.expired || s.notServed:
		return []fakeEvent{{watch.Error, statusOf(errExpired)}}
	case w.owesList && upTo > 0:
		w.owesList, w.sent = false, upTo
		for _, secret := range s.matching(w.fakeRequest, w.sent) {
			add(watch.Added, secret)
		}
		addBookmark(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	}
	for ; !w.owesList && w.sent < max(upTo, w.released); w.sent++ {
		switch c := s.history[w.sent]; {
		case w.matches(c.old) && w.matches(c.new):
			add(watch.Modified, c.new)
		case w.matches(c.new):
			add(watch.Added, c.new)
		case w.matches(c.old):
			last := c.old.DeepCopy()
			last.ResourceVersion = strconv.Itoa(w.sent + 1)
			add(watch.Deleted, last)
		}
	}
	if w.bookmarkDue && !paused {
		w.bookmarkDue = false
		addBookmark(nil)
	}
	return events
}
