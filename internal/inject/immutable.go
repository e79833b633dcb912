package inject

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// keepIfImmutable returns the target to give a workload. The pods of a Job, and a Pod, cannot be
// changed once the object exists, and trying would fail an apply halfway. So such a one is given
// what it has in the cluster: an earlier target, or with a skipError none.
func (in *injection) keepIfImmutable(ctx context.Context, w *workload, to target, warn func(string, ...any)) (target, error) {
	if w.name == "" || w.kind != "Job" && w.kind != "Pod" {
		return to, nil
	}
	var live *corev1.PodTemplateSpec
	err := errors.New("no cluster is asked")
	if in.cluster != nil {
		live, err = in.cluster.podTemplate(ctx, w.kind, cmp.Or(w.namespace, in.Namespace, in.cluster.namespace), w.name)
	}
	switch {
	case apierrors.IsNotFound(err):
		return to, nil
	case err != nil:
		if w.kind == "Job" || in.cluster != nil {
			warn("cannot be changed if it exists already, so delete it before you apply this (%v)", err)
		}
		return to, nil
	}

	const exists = "it exists already, and cannot be changed; delete it first"
	earlier := target{bundle: live.Annotations[bundleAnnotation]}
	for _, v := range live.Spec.Volumes {
		for _, source := range ptr.Deref(v.Projected, corev1.ProjectedVolumeSource{}).Sources {
			name := ptr.Deref(source.ConfigMap, corev1.ConfigMapProjection{}).Name
			if strings.HasSuffix(name, bundleConfigMapSuffix) && w.pod.volume(volumeName) == nil {
				return to, fmt.Errorf("%s has its CAs in the ConfigMap %s: %s", w, name, exists)
			}
			earlier.serviceCA = earlier.serviceCA || name == serviceCAConfigMap
		}
		if strings.HasPrefix(v.Name, admittedVolumePrefix) && w.pod.volume(v.Name) == nil {
			return to, skipError(exists) // if it uses the gateway, then by the webhook and not by its manifest
		}
	}
	if earlier.bundle == "" {
		return to, skipError(exists)
	}
	for _, c := range slices.Concat(live.Spec.InitContainers, live.Spec.Containers) {
		if len(c.Env) > 1 && c.Env[0].Name == hostVariable && c.Env[1].Name == portVariable {
			earlier.server = address{c.Env[0].Value, c.Env[1].Value}
		}
	}
	if earlier != to {
		warn("keeps the address and the CAs that it has: %s", exists)
	}
	return earlier, nil
}

// admittedVolumePrefix begins the name of the volume that the ServiceAccount admission plugin adds.
const admittedVolumePrefix = "kube-api-access-"

// podTemplate reads a Job or a Pod.
func (c *cluster) podTemplate(ctx context.Context, kind, namespace, name string) (*corev1.PodTemplateSpec, error) {
	if kind == "Job" {
		job, err := c.BatchV1().Jobs(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return &job.Spec.Template, nil
	}
	pod, err := c.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return &corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}, nil
}
