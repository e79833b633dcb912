package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

// watchSecrets returns a watch of the node's secrets that has had its initial state.
func (s site) watchSecrets(t testing.TB, initial ...string) *stream {
	t.Helper()
	secrets := s.view(t).watch(t, streamingListOf(allSecrets).in(wholeProtobuf))
	secrets.expect(t, append(initial, endOfState)...)
	return secrets
}

// expectNothingElse brings one more secret into the view, which must be the next event.
func (s site) expectNothingElse(t testing.TB, secrets *stream) {
	t.Helper()
	name := uniqueName("last")
	s.addPod(t, name, name)
	s.addSecret(t, name)
	secrets.expect(t, "ADDED "+name)
}

func TestViewGetsASecretThatIsCreatedAfterItsPod(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.addPod(t, "a", "late")
	secrets := s.watchSecrets(t)

	s.addSecret(t, "unused")
	late := s.addSecret(t, "late")
	touch(t, late)
	remove(t, late)
	s.addSecret(t, "late")

	secrets.expect(t, "ADDED late", "MODIFIED late", "DELETED late", "ADDED late")
}

func TestViewFollowsAVolumeWhoseSecretChanges(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.addSecret(t, "old")
	s.addSecret(t, "new")
	source := func(secret string) string {
		return fmt.Sprintf(`"csi":{"driver":"example.com","volumeHandle":"a","nodeStageSecretRef":{"namespace":%q,"name":%q}}`, s.namespace, secret)
	}
	volume := addVolume(t, uniqueName("volume"), source("old"), s.namespace, "data")
	p := pod(s.namespace, "a", s.node)
	p.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
	create(t, p)
	secrets := s.watchSecrets(t, "ADDED old")

	// A volume's source is immutable, so this is how its secret is changed.
	removeProtected(t, volume)
	volume = addVolume(t, volume.Name, source("new"), s.namespace, "data")
	secrets.expect(t, "DELETED old", "ADDED new")

	patch(t, volume, `{"spec":{"claimRef":{"name":"another"}}}`)
	secrets.expect(t, "DELETED new")
}

func TestViewGetsTheSecretOfAnEphemeralContainer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.addSecret(t, "debugging")
	s.addSecret(t, "pull")
	p := s.addPod(t, "a", "pull")
	secrets := s.watchSecrets(t, "ADDED pull")

	addDebugContainer(t, p, "debugging")

	secrets.expect(t, "ADDED debugging")
	s.expectNothingElse(t, secrets)
}

func TestSecretMovesWithAPodThatIsRecreatedOnAnotherNode(t *testing.T) {
	t.Parallel()
	from := newSite(t)
	to := from.nextDoor()
	secret, p := from.addSecret(t, "moving"), from.addPod(t, "a", "moving")
	left, arrived := from.watchSecrets(t, "ADDED moving"), to.watchSecrets(t)

	remove(t, p)
	to.addPod(t, "a", "moving")
	left.expect(t, "DELETED moving")
	arrived.expect(t, "ADDED moving")

	touch(t, secret)
	arrived.expect(t, "MODIFIED moving")
	from.expectNothingElse(t, left)
}

func TestSharedSecretStaysUntilItsLastPodGoes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.addSecret(t, "both")
	first := s.addPod(t, "first", "both")
	secrets := s.watchSecrets(t, "ADDED both")

	second := s.addPod(t, "second", "both")
	remove(t, first)
	s.expectNothingElse(t, secrets)

	remove(t, second)
	secrets.expect(t, "DELETED both")
}

func TestViewKeepsTrueResourceVersionsAlthoughTheyGoBack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	older, newer := s.addSecret(t, "older"), s.addSecret(t, "newer")
	secrets := s.watchSecrets(t)

	s.addPod(t, "a", "newer")
	remove(t, s.addPod(t, "b", "older"))

	events := secrets.expect(t, "ADDED newer", "ADDED older", "DELETED older")
	for i, want := range []string{newer.ResourceVersion, older.ResourceVersion, older.ResourceVersion} {
		if got := events[i].object.get(atVersion); got != want {
			t.Errorf("%s has the resourceVersion %s, want %s", events[i], got, want)
		}
	}
}

func TestViewIsFreshWhateverVersionIsAsked(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// The news of this test's pod is late, which would show in an answer that was not proven.
	slow := startRelay(t, relayHooks{rewrite: func(r *http.Request, frame []byte) []byte {
		if r.URL.Path == allPods && bytes.Contains(frame, []byte(s.node)) {
			time.Sleep(time.Second)
		}
		return frame
	}})
	lagging := startGateway(t, gateway.Options{Options: host.Options{Upstream: adminOf(slow.server)}})
	e := connect(t, lagging.viewFor(s.kubelet(t), s.node))
	old := s.addSecret(t, "a").ResourceVersion
	e.listed(t, listOf(allSecrets)).expectNames(t)

	s.addPod(t, "late", "a")

	answers := e.doAtOnce(t,
		listOf(allSecrets, anyVersion),
		listOf(allSecrets, version(old), exactly),
		getOf(corePath(s.namespace, "secrets/a"), anyVersion),
		streamingListOf(allSecrets, version(old), "timeoutSeconds=1"),
	)
	answers[0].body.expectNames(t, "a")
	answers[1].body.expectNames(t, "a")
	answers[2].expectStatus(t, http.StatusOK)
	if got := parseEvent(answers[3].body, false).String(); got != "ADDED a" {
		t.Errorf("a streaming list began with %q", got)
	}
}
