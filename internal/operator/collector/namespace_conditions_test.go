package collector

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestConditionKeepsItsTimeUntilItsStatusChanges(t *testing.T) {
	before, now := metav1.Unix(1, 0), metav1.Unix(2, 0)
	current := []corev1.NamespaceCondition{
		{Type: "Foreign", Status: corev1.ConditionTrue, LastTransitionTime: before},
		{Type: "Reworded", Status: corev1.ConditionTrue, Message: "old", LastTransitionTime: before},
		{Type: "Cleared", Status: corev1.ConditionTrue, LastTransitionTime: before},
	}
	got := mergeConditions(current, []corev1.NamespaceCondition{
		{Type: "Added", Status: corev1.ConditionTrue},
		{Type: "Cleared", Status: corev1.ConditionFalse},
		{Type: "Reworded", Status: corev1.ConditionTrue, Message: "new"},
	}, now)
	want := []corev1.NamespaceCondition{
		current[0],
		{Type: "Reworded", Status: corev1.ConditionTrue, Message: "new", LastTransitionTime: before},
		{Type: "Cleared", Status: corev1.ConditionFalse, LastTransitionTime: now},
		{Type: "Added", Status: corev1.ConditionTrue, LastTransitionTime: now},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
