package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	// instanceLabel has a different value on every pod: the pod's name.
	instanceLabel = "app.kubernetes.io/instance"
	podsPerNode   = 10
	podAccount    = "checkout"
)

func podName(i int) string  { return fmt.Sprintf("checkout-%06d", i) }
func nodeName(i int) string { return fmt.Sprintf("worker-%04d", i/podsPerNode) }

// setPods creates or deletes pods until the cluster has exactly n.
func (c *cluster) setPods(ctx context.Context, n int) error {
	if n == c.pods {
		return nil
	}
	pods := c.admin.CoreV1().Pods(podNamespace)
	first := min(n, c.pods)
	err := inParallel(max(n, c.pods)-first, 16, func(i int) error {
		if n < c.pods {
			return pods.Delete(ctx, podName(first+i), *metav1.NewDeleteOptions(0))
		}
		return c.runPod(ctx, newPod(first+i))
	})
	if err != nil {
		return fmt.Errorf("making %d pods: %w", n, err)
	}
	c.pods = n

	sample, err := c.samplePods(ctx)
	if err != nil {
		return err
	}
	c.podSizes, err = describeSizes(sample)
	return err
}

// runPod creates a pod and reports its status, as a controller and a kubelet would.
func (c *cluster) runPod(ctx context.Context, pod *corev1.Pod) error {
	pods := c.admin.CoreV1().Pods(pod.Namespace)
	created, err := pods.Create(ctx, pod, metav1.CreateOptions{FieldManager: "kube-controller-manager"})
	if err != nil {
		return err
	}
	created.Status = pod.Status
	_, err = pods.UpdateStatus(ctx, created, metav1.UpdateOptions{FieldManager: "kubelet"})
	return err
}

// samplePods returns some pods as kube-apiserver keeps them, with defaults and managed fields.
func (c *cluster) samplePods(ctx context.Context) (*corev1.PodList, error) {
	return c.admin.CoreV1().Pods(podNamespace).List(ctx, metav1.ListOptions{Limit: 200})
}

func describeSizes(list *corev1.PodList) (string, error) {
	text, err := json.Marshal(list)
	if err != nil {
		return "", err
	}
	raw, err := list.Marshal()
	if err != nil {
		return "", err
	}
	var packed bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid
	_, err = zipper.Write(raw)
	if err := errors.Join(err, zipper.Close()); err != nil {
		return "", err
	}
	n := len(list.Items)
	return fmt.Sprintf("A pod is %d bytes in protobuf, %d in JSON, and %d in a gzipped protobuf list.", len(raw)/n, len(text)/n, packed.Len()/n), nil
}

// newPod returns a running pod that takes about 4 KB once kube-apiserver has
// added to it. Its digests, IDs and settings are its own, where a real cluster
// repeats many, so that gzip is not flattered.
func newPod(i int) *corev1.Pod {
	random := rand.New(rand.NewPCG(1, uint64(i)))
	hex := func(digits int) string {
		var s strings.Builder
		for s.Len() < digits {
			fmt.Fprintf(&s, "%016x", random.Uint64())
		}
		return s.String()[:digits]
	}
	hash := hex(10)
	image := "registry.example.com/storefront/checkout"
	tagged := image + ":" + hex(12)
	started := metav1.NewTime(time.Unix(1_750_000_000+random.Int64N(1e7), 0))

	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:      podName(i),
			Namespace: podNamespace,
			Labels: map[string]string{
				"app.kubernetes.io/name": "checkout",
				instanceLabel:            podName(i),
				"pod-template-hash":      hash,
			},
			Annotations: map[string]string{"checksum/config": hex(64), "checksum/secrets": hex(64), updateAnnotation: "0"},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "checkout-" + hash, Controller: new(true),
				UID: types.UID(strings.Join([]string{hex(8), hex(4), hex(4), hex(4), hex(12)}, "-")),
			}},
		},
		Spec: corev1.PodSpec{
			NodeName:           nodeName(i),
			ServiceAccountName: podAccount,
			Volumes: []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{
				ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "checkout-" + hex(10)}},
			}}},
			Containers: []corev1.Container{{
				Name:  "checkout",
				Image: tagged,
				Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}},
				Env: []corev1.EnvVar{
					{Name: "GIT_COMMIT", Value: hex(40)},
					{Name: "FLAGS_CLIENT_ID", Value: hex(48)},
					{Name: "SENTRY_DSN", Value: "https://" + hex(32) + "@errors.example.com/" + hex(6)},
				},
				VolumeMounts: []corev1.VolumeMount{{Name: "config", MountPath: "/etc/checkout", ReadOnly: true}},
				ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{
					HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromString("http")},
				}},
				Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
					corev1.ResourceCPU:    *resource.NewMilliQuantity(50+random.Int64N(900), resource.DecimalSI),
					corev1.ResourceMemory: *resource.NewQuantity((64+random.Int64N(900))<<20, resource.BinarySI),
				}},
			}},
		},
		Status: corev1.PodStatus{
			Phase:     corev1.PodRunning,
			QOSClass:  corev1.PodQOSBurstable,
			PodIP:     fmt.Sprintf("10.%d.%d.%d", random.IntN(256), random.IntN(256), 1+random.IntN(254)),
			StartTime: &started,
			ContainerStatuses: []corev1.ContainerStatus{{
				Name:        "checkout",
				Ready:       true,
				Image:       tagged,
				ImageID:     image + "@sha256:" + hex(64),
				ContainerID: "containerd://" + hex(64),
				State:       corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}},
			}},
		},
	}
	for _, condition := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: started})
	}
	return pod
}
