package view

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/nodegraph"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFeed() *feed.Feed {
	return &feed.Feed{Resource: &catalog.Resource{Schema: selector.MetadataOnly}, Contents: feed.Contents{Mirror: mirror.New(selector.MetadataOnly, 1, nil)}}
}

// A fixture is a projection with the mirrors behind one node's secrets, which a test writes.
type fixture struct {
	*projection
	membersRequest
	rv int
}

func newFixture() *fixture {
	return &fixture{newProjection(func() {}, noLeases{}), membersRequest{node: "worker", kind: nodegraph.Secret, objects: newFeed(), pods: newFeed(), volumes: newFeed()}, 1}
}

func (f *fixture) write(t *testing.T, to *feed.Feed, change watch.EventType, object runtime.Object) {
	t.Helper()
	f.rv++
	object.(metav1.Object).SetResourceVersion(strconv.Itoa(f.rv))
	raw, err := runtime.Encode(protobuf.NewSerializer(nil, nil), object)
	must(t, err)
	o, err := wire.Protobuf.Parse(raw, selector.MetadataOnly)
	must(t, err)
	must(t, to.Mirror.Apply(change, o))
}

func (f *fixture) writeSecret(t *testing.T, change watch.EventType, name string) {
	t.Helper()
	f.write(t, f.objects, change, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}})
}

// writePod writes a pod that uses the secret of the same name.
func (f *fixture) writePod(t *testing.T, change watch.EventType, name string) {
	t.Helper()
	f.write(t, f.membersRequest.pods, change, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name},
		Spec:       corev1.PodSpec{NodeName: f.node, ImagePullSecrets: []corev1.LocalObjectReference{{Name: name}}},
	})
}

// watch opens the Members, and subscribes from their very start.
func (f *fixture) watch(t *testing.T) *mirror.Subscription {
	t.Helper()
	f.catchUp()
	state, err := f.open(f.membersRequest)
	must(t, err)
	s, err := state.Members.Mirror.Subscribe(selector.Everything, 1, func() {})
	must(t, err)
	return s
}

// expect catches up, and takes events as "ADDED name 3" with their true resourceVersion, or "410".
func (f *fixture) expect(t *testing.T, s *mirror.Subscription, want ...string) {
	t.Helper()
	f.catchUp()
	events, _, err := s.Read(make([]mirror.Event, 0, 16), time.Now())
	var got []string
	for _, e := range events {
		o, err := wire.Protobuf.Parse(e.Object.Raw, selector.MetadataOnly)
		must(t, err)
		got = append(got, fmt.Sprintf("%s %s %d", e.Type, o.Name, o.RV))
	}
	if apierrors.IsResourceExpired(err) {
		got = append(got, "410")
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q (error: %v), want %q", got, err, want)
	}
}

func TestViewNeverStepsBackToAnOlderVersion(t *testing.T) {
	f := newFixture()
	f.writeSecret(t, watch.Added, "a")
	s := f.watch(t)

	f.writePod(t, watch.Added, "a")
	f.writeSecret(t, watch.Modified, "a")
	f.writeSecret(t, watch.Modified, "a")

	f.expect(t, s, "ADDED a 2", "MODIFIED a 4", "MODIFIED a 5")
}

func TestNodeThatLosesAnObjectDoesNotGetItsNextVersion(t *testing.T) {
	f := newFixture()
	f.writeSecret(t, watch.Added, "a")
	f.writePod(t, watch.Added, "a")
	s := f.watch(t)

	f.writePod(t, watch.Deleted, "a")
	f.writeSecret(t, watch.Modified, "a")

	f.expect(t, s, "ADDED a 2", "DELETED a 2")
}

func TestViewEndsWith410WhenAnyOfItsMirrorsStops(t *testing.T) {
	for name, pick := range map[string]func(*membersRequest) **feed.Feed{
		"secrets": func(r *membersRequest) **feed.Feed { return &r.objects },
		"pods":    func(r *membersRequest) **feed.Feed { return &r.pods },
		"volumes": func(r *membersRequest) **feed.Feed { return &r.volumes },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			s, stopped := f.watch(t), pick(&f.membersRequest)

			(*stopped).Mirror.Close(io.EOF)

			f.expect(t, s, "410")
			if _, err := f.open(f.membersRequest); !errors.Is(err, mirror.ErrClosed) {
				t.Errorf("opening the Members of the stopped mirror: %v, want it to be worth another try", err)
			}
			*stopped = newFeed()
			f.writeSecret(t, watch.Added, "a")
			f.writePod(t, watch.Added, "a")
			f.expect(t, f.watch(t), "ADDED a 2")
		})
	}
}

func TestViewEndsWith410WhenItMissesAChangeToPods(t *testing.T) {
	f := newFixture()
	s := f.watch(t)

	f.membersRequest.pods.Mirror.Trim(0)
	f.writePod(t, watch.Added, "a")
	f.writePod(t, watch.Added, "b")

	f.expect(t, s, "410")
}

func TestMirrorsAreLetGoOnlyOnceNobodyReads(t *testing.T) {
	f := newFixture()
	expectHeld := func(secrets, pods int) {
		t.Helper()
		if s, p := f.objects.Mirror.Stats().Subscriptions, f.membersRequest.pods.Mirror.Stats().Subscriptions; s != secrets || p != pods {
			t.Errorf("it has %d subscriptions to secrets and %d to pods, want %d and %d", s, p, secrets, pods)
		}
	}
	s, later := f.watch(t), time.Now().Add(time.Hour)
	f.dropIdle(later)
	expectHeld(1, 1)

	s.Close()
	f.dropIdle(later.Add(membersIdleTimeout))
	expectHeld(1, 1)
	f.dropIdle(later.Add(2 * membersIdleTimeout))
	expectHeld(0, 1)
	f.dropIdle(later.Add(2 * graphIdleTimeout))
	expectHeld(0, 0)
}

func TestReplacingMembersReportsOnlyTheDifference(t *testing.T) {
	f, members := newFixture(), NewMembers(selector.MetadataOnly)
	replace := func() {
		state, err := f.objects.Mirror.Snapshot(selector.Everything, mirror.Latest)
		must(t, err)
		must(t, members.Replace(state.List("", 0), state.RV))
	}
	for _, name := range []string{"changed", "gone", "same"} {
		f.writeSecret(t, watch.Added, name)
	}
	replace()
	s, err := members.Mirror.Subscribe(selector.Everything, members.Mirror.RV(), func() {})
	must(t, err)

	f.writeSecret(t, watch.Modified, "changed")
	f.writeSecret(t, watch.Deleted, "gone")
	f.writeSecret(t, watch.Added, "new")
	replace()

	f.expect(t, s, "DELETED gone 3", "MODIFIED changed 5", "ADDED new 7")
}

type noLeases struct{}

func (noLeases) Lose(string, schema.GroupResource, string, string)                  {}
func (noLeases) LoseUnless(func(string, schema.GroupResource, string, string) bool) {}

func TestViewCountsItsMemoryAndKeepsNoOldObjectThatTheMirrorHasLetGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		f.writeSecret(t, watch.Added, "a")
		f.writePod(t, watch.Added, "a")
		slow, quiet := f.watch(t), f.measure()
		for range 10 {
			time.Sleep(time.Second)
			f.writeSecret(t, watch.Modified, "a")
			f.catchUp()
		}
		busy := f.measure()

		f.objects.Mirror.Trim(0)

		if trimmed := f.measure(); quiet == 0 || busy <= quiet || trimmed >= busy {
			t.Errorf("it counts %d bytes, then %d with changes and %d once the mirror has dropped those", quiet, busy, trimmed)
		}
		f.expect(t, slow, "410")
	})
}
