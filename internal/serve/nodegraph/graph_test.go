package nodegraph

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/testkit/property"
)

// A modelPod and a modelVolume are in the namespace "ns".
type modelPod struct {
	Node            string
	Mirror          bool
	Secrets, Claims []string
}

type modelVolume struct {
	Claim   string // empty if it has no claimRef
	Secrets [2]string
}

func (m modelPod) named(name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}, Spec: corev1.PodSpec{NodeName: m.Node}}
	if m.Mirror {
		pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""}
	}
	for _, secret := range m.Secrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}
	for _, claim := range m.Claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: source})
	}
	return pod
}

func (m modelVolume) named(name string) *corev1.PersistentVolume {
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{
		NodeStageSecretRef:   &corev1.SecretReference{Namespace: "ns", Name: m.Secrets[0]},
		NodePublishSecretRef: &corev1.SecretReference{Namespace: "ns", Name: m.Secrets[1]},
	}
	if m.Claim != "" {
		volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "ns", Name: m.Claim}
	}
	return volume
}

// visible works out from nothing what every node sees.
func visible(pods map[string]modelPod, volumes map[string]modelVolume) sets.Set[Change] {
	seen := sets.New[Change]()
	for _, pod := range pods {
		if pod.Node == "" || pod.Mirror {
			continue
		}
		see := func(kind Kind, prefix string, names ...string) {
			for _, name := range names {
				seen.Insert(Change{pod.Node, Ref{kind, prefix + name}, true})
			}
		}
		see(Secret, "ns/", pod.Secrets...)
		see(PersistentVolumeClaim, "ns/", pod.Claims...)
		for name, volume := range volumes {
			if slices.Contains(pod.Claims, volume.Claim) {
				see(PersistentVolume, "", name)
				see(Secret, "ns/", volume.Secrets[:]...)
			}
		}
	}
	return seen
}

func expectExactly(t interface{ Fatalf(string, ...any) }, what string, got []Change, want sets.Set[Change]) {
	if len(got) != len(want) || !want.Equal(sets.New(got...)) {
		t.Fatalf("%s: got %v, want %v", what, got, want.UnsortedList())
	}
}

func TestGraphAndItsChangesAgreeWithARecomputedModel(t *testing.T) {
	names, nodes := []string{"a", "b", "c", "d"}, []string{"n1", "n2", "n3", ""}
	name := rapid.SampledFrom(names)

	property.Check(t, func(t *rapid.T) {
		g, pods, volumes, before := New(), map[string]modelPod{}, map[string]modelVolume{}, sets.New[Change]()
		check := func(t *rapid.T, changes []Change) {
			after := visible(pods, volumes)
			net := after.Difference(before)
			for gone := range before.Difference(after) {
				net.Insert(Change{gone.Node, gone.Ref, false})
			}
			before = after
			expectExactly(t, "changes", changes, net)

			var byNode, byObject []Change
			for kind := range kinds {
				for _, node := range nodes {
					for key := range g.Keys(node, kind) {
						byNode = append(byNode, Change{node, Ref{kind, key}, true})
					}
				}
				for _, name := range names {
					for _, ref := range []Ref{{kind, name}, {kind, "ns/" + name}} {
						for node := range g.Nodes(ref) {
							byObject = append(byObject, Change{node, ref, true})
						}
					}
				}
			}
			expectExactly(t, "Keys", byNode, after)
			expectExactly(t, "Nodes", byObject, after)
		}
		deletePod := func(t *rapid.T, name string) {
			delete(pods, name)
			check(t, g.DeletePod("ns/"+name))
		}
		deleteVolume := func(t *rapid.T, name string) {
			delete(volumes, name)
			check(t, g.DeleteVolume(name))
		}

		t.Repeat(map[string]func(*rapid.T){
			"set a pod": func(t *rapid.T) {
				pod := name.Draw(t, "pod")
				pods[pod] = modelPod{
					Node:    rapid.SampledFrom(nodes).Draw(t, "node"),
					Mirror:  rapid.IntRange(0, 7).Draw(t, "mirror") == 7,
					Secrets: rapid.SliceOfN(name, 0, 3).Draw(t, "secrets"),
					Claims:  rapid.SliceOfN(name, 0, 3).Draw(t, "claims"),
				}
				check(t, g.SetPod(pods[pod].named(pod)))
			},
			"set a volume": func(t *rapid.T) {
				volume := name.Draw(t, "volume")
				volumes[volume] = modelVolume{
					Claim:   rapid.OneOf(name, name, rapid.Just("")).Draw(t, "claim"),
					Secrets: [2]string{name.Draw(t, "stage"), name.Draw(t, "publish")},
				}
				check(t, g.SetVolume(volumes[volume].named(volume)))
			},
			"delete a pod":    func(t *rapid.T) { deletePod(t, name.Draw(t, "pod")) },
			"delete a volume": func(t *rapid.T) { deleteVolume(t, name.Draw(t, "volume")) },
		})

		for _, name := range names {
			deletePod(t, name)
			deleteVolume(t, name)
		}
		left := slices.Concat(slices.Collect(maps.Keys(g.pods)), slices.Collect(maps.Keys(g.bindings)), slices.Collect(maps.Keys(g.nodes)))
		for _, objects := range g.objects {
			left = slices.AppendSeq(left, maps.Keys(objects))
		}
		if len(left) > 0 {
			t.Fatalf("an emptied graph still holds %q", left)
		}
	})
}

func TestPodTakesUnderAKibibyte(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const pods = 6000
	before, g := heap(), New()
	for i := range pods {
		name := fmt.Sprintf("checkout-5d8f7c9b64-%06d", i)
		pod := modelPod{Node: fmt.Sprint("worker-", i/30), Secrets: []string{"registry", name}, Claims: []string{name}}.named(name)
		pod.Spec.ServiceAccountName = "checkout"
		g.SetPod(pod)
	}
	if each := (heap() - before) / pods; each >= 1024 {
		t.Errorf("a pod with two objects of its own and two shared ones takes %d bytes", each)
	}
	runtime.KeepAlive(g)
}
