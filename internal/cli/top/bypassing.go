package top

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/inject"
	"github.com/kubefan/kubefan/internal/kube/install"
)

// bypassingInterval is long, since the search lists pods.
const bypassingInterval = 30 * time.Second

// A bypassingPod is labelled to use the gateway, itself or by its namespace, and does not.
type bypassingPod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Reason    string `json:"reason"`
}

func (c *chartInstall) findBypassing(ctx context.Context) (found []bypassingPod, err error) {
	namespaces, err := c.client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: install.JoinLabel})
	if err != nil {
		return nil, err
	}
	modes := map[string]install.Mode{}
	selectors := map[string]string{metav1.NamespaceAll: fmt.Sprintf("%s,%[1]s!=%s", install.JoinLabel, install.OptedOut)}
	for _, namespace := range namespaces.Items {
		if modes[namespace.Name] = install.Mode(namespace.Labels[install.JoinLabel]); modes[namespace.Name] != install.OptedOut {
			selectors[namespace.Name] = "!" + install.JoinLabel
		}
	}
	for namespace, selector := range selectors {
		pods, err := c.client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return nil, err
		}
		for _, pod := range slices.DeleteFunc(pods.Items, hasEnded) {
			pod.ManagedFields, pod.Status = nil, corev1.PodStatus{} // most of its size, and of no use here
			text, err := json.Marshal(pod)
			if err != nil {
				return nil, err
			}
			if reason, err := c.gateway.Bypass(inject.Pod{JSON: text, Namespace: pod.Namespace, NamespaceMode: modes[pod.Namespace]}); err != nil {
				return nil, err
			} else if reason != "" {
				found = append(found, bypassingPod{pod.Namespace, pod.Name, reason})
			}
		}
	}
	slices.SortFunc(found, func(a, b bypassingPod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return found, nil
}
