package collector

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyAPodThatMayHaveMountedAClaimUsesIt(t *testing.T) {
	claim := &metav1.ObjectMeta{Name: "web-data", OwnerReferences: []metav1.OwnerReference{{UID: "web", Controller: new(true)}}}
	named := func(name string) corev1.VolumeSource {
		return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
	}
	ephemeral := corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}
	running := metav1.ObjectMeta{Name: "web", UID: "web"}
	stopped := metav1.ObjectMeta{Name: "web", UID: "web", DeletionTimestamp: new(metav1.Now()), DeletionGracePeriodSeconds: new(int64(0))}
	for name, test := range map[string]struct {
		pod    metav1.ObjectMeta
		node   string
		volume corev1.VolumeSource
		want   bool
	}{
		"by name":                   {running, "a", named("web-data"), true},
		"by name, stopped":          {stopped, "a", named("web-data"), true},
		"by name, on no node":       {running, "", named("web-data"), false},
		"another claim":             {running, "a", named("other"), false},
		"ephemeral":                 {running, "a", ephemeral, true},
		"ephemeral, stopped":        {stopped, "a", ephemeral, false},
		"ephemeral, of another pod": {metav1.ObjectMeta{Name: "web", UID: "other"}, "a", ephemeral, false},
	} {
		pod := &corev1.Pod{ObjectMeta: test.pod, Spec: corev1.PodSpec{NodeName: test.node, Volumes: []corev1.Volume{{Name: "data", VolumeSource: test.volume}}}}
		if got := usesClaim(pod, claim); got != test.want {
			t.Errorf("%s: got %t, want %t", name, got, test.want)
		}
	}
}

func TestPodUsesItsGroupUntilItEnds(t *testing.T) {
	for phase, want := range map[corev1.PodPhase]bool{corev1.PodPending: true, corev1.PodRunning: true, corev1.PodSucceeded: false, corev1.PodFailed: false} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{SchedulingGroup: &corev1.PodSchedulingGroup{PodGroupName: new("gang")}}, Status: corev1.PodStatus{Phase: phase}}
		own, other := usesPodGroup(pod, &metav1.ObjectMeta{Name: "gang"}), usesPodGroup(pod, &metav1.ObjectMeta{Name: "other"})
		if own != want || other {
			t.Errorf("%s: got %t for its own group and %t for another, want %t and false", phase, own, other, want)
		}
	}
}
