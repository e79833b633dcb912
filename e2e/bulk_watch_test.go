package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/serve/gateway"
)

func TestChannelIsTheStandardWatch(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	eachCollection(t, p, func(t *testing.T, c collection) {
		p.settle(t, c.path, c.add(t, "b", "a"))
		changes := []string{"MODIFIED a", "ADDED c", "DELETED b"}
		cases := []struct {
			request
			state, changes []string
		}{
			{watchOf(c.path), []string{"ADDED a", "ADDED b"}, changes},
			{watchOf(c.path, version(c.start)), []string{"ADDED b", "ADDED a"}, changes},
			{streamingListOf(c.path), []string{"ADDED a", "ADDED b", endOfState}, changes},
			{watchOf(c.path, anyVersion).in(metadataJSON), []string{"ADDED a", "ADDED b"}, changes},
			{watchOf(c.path, anyVersion, "labelSelector=tier"), nil, []string{"ADDED a"}},
			{getOf(legacy(c.path)+"/b", anyVersion), []string{"ADDED b"}, []string{"DELETED b"}},
		}
		var open []streamPair
		for _, protocol := range []frames.Protocol{frames.JSON, frames.Protobuf} {
			s := shared.socket(t, cluster.Admin(), protocol)
			for _, tc := range cases {
				w := s.beside(t, p.direct, tc.request)
				w.expect(t, tc.state...)
				open = append(open, w)
			}
		}

		patch(t, c.object("a"), `{"metadata":{"labels":{"tier":"web"}}}`)
		c.add(t, "c")
		remove(t, c.object("b"))

		for i, w := range open {
			w.expect(t, cases[i%len(cases)].changes...)
		}
	})
}

func TestInitialStateOfAChannelEndsWithABookmarkIfItAllowsThem(t *testing.T) {
	t.Parallel()
	r := newTenant(t)
	asAdmin(t).settle(t, r.path, create(t, configMap(r.namespace, "b")).ResourceVersion)
	eachProtocol(t, func(t *testing.T, protocol frames.Protocol) {
		s := shared.socket(t, r.config, protocol)
		for _, plain := range []request{watchOf(r.path), watchOf(r.path, anyVersion), getOf(legacy(r.path) + "/b"), watchOf(r.path).in(metadataJSON)} {
			state := s.open(t, plain.with(withBookmarks)).state(t)
			if !strings.HasSuffix(fmt.Sprint(state), "ADDED b "+endOfState+"]") {
				t.Errorf("%s: the state is %q, want it to end with b", plain, state)
			}
		}
	})
}

func TestAcceptChoosesTheFormOfAChannel(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol frames.Protocol) {
		s := shared.socket(t, cluster.Admin(), protocol)
		pod := getOf(legacy(fixturePods)+"/a", anyVersion)
		for _, c := range []struct {
			request
			mediaType, kind string
		}{
			{pod, "", "Pod"},
			{pod.withHeader("Accept", jsonType), jsonType, "Pod"},
			{pod.withHeader("Accept", asTable), jsonType, "Table"},
			{pod.in(metadataProtobuf), protobufType, "PartialObjectMetadata"},
			{pod.withHeader("Accept", protobufType), protobufType, "Pod"},
		} {
			if c.mediaType == protobufType && !protocol.Binary() {
				s.expectRefused(t, s.ask(t, c.request), http.StatusNotAcceptable, jsonType)
				continue
			}
			channel := s.open(t, c.request)
			e, err := channel.next()
			must(t, err)
			inProtobuf := c.mediaType == protobufType || c.mediaType == "" && protocol.Binary()
			if channel.mediaType != c.mediaType || e.object.get(atKind) != c.kind || e.object.isProtobuf() != inProtobuf {
				t.Errorf("%s: got %q and %.200s, want %q and a %s", c.request, channel.mediaType, e.object, c.mediaType, c.kind)
			}
		}
		s.expectRefused(t, s.ask(t, pod.withHeader("Accept", "application/yaml")), http.StatusNotAcceptable, jsonType)
	})
}

func TestNothingFollowsACloseAndNumbersAreNotReused(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol frames.Protocol) {
		r := newTenant(t)
		s := shared.socket(t, r.config, protocol)
		first := s.open(t, watchOf(r.path))

		// The socket itself fails on an event for a closed channel, or a number out of sequence.
		create(t, configMap(r.namespace, "b"))
		if got := s.response(t, s.askToClose(t, first.number)); got.Channel != 1 {
			t.Errorf("closing channel 1 was answered with %+v", got)
		}
		second := s.open(t, watchOf(r.path))
		create(t, configMap(r.namespace, "c"))
		second.expect(t, "ADDED a", "ADDED b", "ADDED c")

		for _, number := range []int64{first.number, 0, -1, 1 << 62} {
			s.expectRefused(t, s.askToClose(t, number), http.StatusNotFound, fmt.Sprintf(`channel "%d"`, number))
		}
	})
}

func TestChannelThatEndsSaysWhyAndLeavesTheOthers(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol frames.Protocol) {
		r := newTenant(t)
		s := shared.socket(t, cluster.Admin(), protocol)
		lasting, short := s.open(t, watchOf(r.path)), s.open(t, watchOf(r.path, "timeoutSeconds=1"))

		s.open(t, watchOf(fixtureWidgets, ancientVersion)).expectEnded(t, http.StatusGone, metav1.StatusReasonExpired)
		last := short.expect(t, "ADDED a")[0].object.get(atVersion)
		short.expectEnded(t, http.StatusRequestTimeout, v1alpha1.ReasonChannelEnded)
		s.expectRefused(t, s.askToClose(t, short.number), http.StatusNotFound, "channel")

		create(t, configMap(r.namespace, "b"))
		lasting.expect(t, "ADDED a", "ADDED b")
		s.open(t, watchOf(r.path, version(last))).expect(t, "ADDED b")
	})
}

func TestBadInputIsRefusedByNameAndOpenChannelsGoOn(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol frames.Protocol) {
		namespace := newNamespace(t)
		s, binary := shared.socket(t, cluster.Admin(), protocol), protocol.Binary()
		open := s.open(t, watchOf(corePath(namespace, "configmaps")))
		refused := func(frame string, binary bool, id int64, code int32, naming string) {
			t.Helper()
			must(t, s.write([]byte(frame), binary))
			s.expectRefused(t, id, code, naming)
		}

		refused("\x0a\x7f not a message", binary, 0, http.StatusBadRequest, "malformed")
		refused("{}", !binary, 0, http.StatusBadRequest, "frames of the type")
		refused(strings.Repeat(" ", 256<<10+1), binary, 0, http.StatusRequestEntityTooLarge, "limit on a frame")
		if !binary {
			refused(`{"id":70,"closeWatch":{"channel":9}}`+strings.Repeat(" ", 256<<10-36), binary, 70, http.StatusNotFound, "channel")
			refused(`{"id":71,"watch":{"selector":{"Name":"a"}}}`, binary, 71, http.StatusBadRequest, `unknown field "watch.selector.Name"`)
			refused(`{"id":72,"closeWatch":{"channel":1,"channel":1}}`, binary, 72, http.StatusBadRequest, `duplicate field "closeWatch.channel"`)
		}

		pods := operationOf(t, watchOf(fixturePods))
		escaping := pods
		escaping.Namespace = "a/secrets"
		for naming, r := range map[string]v1alpha1.Request{
			"exactly one of":       {},
			"watch and closeWatch": {Watch: &v1alpha1.Watch{Selector: pods}, CloseWatch: &v1alpha1.CloseWatch{Channel: open.number}},
			"resource.version":     {Watch: &v1alpha1.Watch{}},
			"a/secrets":            {Watch: &v1alpha1.Watch{Selector: escaping}},
			"accept":               {Watch: &v1alpha1.Watch{Selector: pods, Accept: "a\nb"}},
		} {
			s.expectRefused(t, s.send(t, r), http.StatusBadRequest, naming)
		}
		s.expectRefused(t, s.ask(t, watchOf("/api/v1/unicorns")), http.StatusNotFound, "unicorns")
		direct := connect(t, cluster.Admin())
		for _, r := range []request{watchOf(fixturePods, "labelSelector=a in b"), watchOf(fixturePods, "sendInitialEvents=true")} {
			want := direct.do(t, r)
			s.expectRefused(t, s.ask(t, r), int32(want.status), want.body.get(atMessage))
		}

		create(t, configMap(namespace, "a"))
		open.expect(t, "ADDED a")
	})
}

func TestChannelsTakeTurns(t *testing.T) {
	t.Parallel()
	const objects = 64
	p := asAdmin(t)
	c := newConfigMaps(t, p)
	for i := range objects {
		c.add(t, fmt.Sprint("n", i))
	}
	p.settle(t, c.path, c.add(t, "z"))

	eachProtocol(t, func(t *testing.T, protocol frames.Protocol) {
		// Whether two states overlap is a matter of timing. With no turns they never
		// would, since each is ready as a whole.
		s := shared.socket(t, cluster.Admin(), protocol)
		eventually(t, func() error {
			s.arrivals = nil
			var asked []int64
			for range 8 {
				asked = append(asked, s.ask(t, streamingListOf(c.path, anyVersion)))
			}
			for _, id := range asked {
				s.opened(t, id).state(t)
			}
			if turns := len(slices.Compact(s.arrivals)); turns < 3*len(asked) {
				return fmt.Errorf("%d channels with %d objects each had %d turns in all", len(asked), objects, turns)
			}
			return nil
		})
	})
}

func TestShutdownEndsEachChannelAfterABookmarkAndThenTheSocket(t *testing.T) {
	t.Parallel()
	r := newTenant(t)
	g := startBulkGateway(t, gateway.Options{})
	var sockets []*bulkSocket
	var bookmarked, plain []bulkChannel
	for _, protocol := range []frames.Protocol{frames.JSON, frames.Protobuf} {
		s := g.socket(t, r.config, protocol)
		with, without := s.open(t, streamingListOf(r.path)), s.open(t, watchOf(r.path))
		with.expect(t, "ADDED a", endOfState)
		without.expect(t, "ADDED a")
		sockets, bookmarked, plain = append(sockets, s), append(bookmarked, with), append(plain, without)
	}

	stopped := make(chan error, 1)
	go func() { stopped <- g.stop() }()

	for _, s := range sockets {
		s.expectClosed(t, websocket.StatusGoingAway)
	}
	must(t, <-stopped)
	create(t, configMap(r.namespace, "b"))
	for i, s := range sockets {
		if got := fmt.Sprint(plain[i].rest(t)); got != "[ERROR 408]" {
			t.Errorf("a channel that allows no bookmarks ended with %s", got)
		}
		resumeFrom := bookmarked[i].expectBookmark(t)
		bookmarked[i].expectEnded(t, http.StatusRequestTimeout, v1alpha1.ReasonChannelEnded)
		shared.socket(t, r.config, s.protocol).open(t, watchOf(r.path, version(resumeFrom))).expect(t, "ADDED b")
	}
}

// expectBookmark returns the resourceVersion of the next event, which must be a bookmark.
func (c bulkChannel) expectBookmark(t testing.TB) string {
	t.Helper()
	e, err := c.next()
	if err != nil || e.kind != watch.Bookmark {
		t.Fatalf("got %q (error: %v), want a bookmark", e, err)
	}
	return e.object.get(atVersion)
}
