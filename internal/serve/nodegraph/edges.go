package nodegraph

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/ephemeral"

	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A refList collects what one pod or volume refers to.
type refList struct {
	namespace string // of the references that name none
	refs      []Ref
}

// addIn drops a reference that can name nothing. Not all of them are validated, and
// the key of a malformed one could be that of another object.
func (l *refList) addIn(kind Kind, namespace, name string) {
	if name != "" && namespace != "" && !strings.Contains(namespace, "/") {
		l.refs = append(l.refs, Ref{kind, wire.Key(namespace, name)})
	}
}

func (l *refList) add(kind Kind, name string) { l.addIn(kind, l.namespace, name) }

func (l *refList) distinct() []Ref {
	slices.SortFunc(l.refs, func(a, b Ref) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), strings.Compare(a.Key, b.Key)) })
	return slices.Compact(l.refs)
}

// podRefs returns what a pod shows to its node, in any phase. A mirror pod shows
// nothing, since the node itself wrote it.
func podRefs(pod *corev1.Pod) []Ref {
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror || pod.Spec.NodeName == "" {
		return nil
	}
	l, spec := refList{namespace: pod.Namespace}, &pod.Spec
	l.add(ServiceAccount, spec.ServiceAccountName)
	for _, secret := range spec.ImagePullSecrets {
		l.add(Secret, secret.Name)
	}
	for _, c := range spec.InitContainers {
		l.addEnvironment(c.EnvFrom, c.Env)
	}
	for _, c := range spec.Containers {
		l.addEnvironment(c.EnvFrom, c.Env)
	}
	for _, c := range spec.EphemeralContainers {
		l.addEnvironment(c.EnvFrom, c.Env)
	}
	for i := range spec.Volumes {
		l.addPodVolume(pod, &spec.Volumes[i])
	}
	l.addResourceClaims(pod)
	return l.distinct()
}

func (l *refList) addEnvironment(sources []corev1.EnvFromSource, variables []corev1.EnvVar) {
	for _, source := range sources {
		if source.SecretRef != nil {
			l.add(Secret, source.SecretRef.Name)
		}
		if source.ConfigMapRef != nil {
			l.add(ConfigMap, source.ConfigMapRef.Name)
		}
	}
	for _, variable := range variables {
		if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
			l.add(Secret, from.SecretKeyRef.Name)
		}
		if from := variable.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
			l.add(ConfigMap, from.ConfigMapKeyRef.Name)
		}
	}
}

func (l *refList) addPodVolume(pod *corev1.Pod, v *corev1.Volume) {
	var secret *corev1.LocalObjectReference
	switch {
	case v.PersistentVolumeClaim != nil:
		l.add(PersistentVolumeClaim, v.PersistentVolumeClaim.ClaimName)
	case v.Ephemeral != nil:
		l.add(PersistentVolumeClaim, ephemeral.VolumeClaimName(pod, v))
	case v.ConfigMap != nil:
		l.add(ConfigMap, v.ConfigMap.Name)
	case v.Secret != nil:
		l.add(Secret, v.Secret.SecretName)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if source.Secret != nil {
				l.add(Secret, source.Secret.Name)
			}
			if source.ConfigMap != nil {
				l.add(ConfigMap, source.ConfigMap.Name)
			}
		}
	case v.AzureFile != nil:
		l.add(Secret, v.AzureFile.SecretName)
	case v.CSI != nil:
		secret = v.CSI.NodePublishSecretRef
	case v.CephFS != nil:
		secret = v.CephFS.SecretRef
	case v.Cinder != nil:
		secret = v.Cinder.SecretRef
	case v.FlexVolume != nil:
		secret = v.FlexVolume.SecretRef
	case v.ISCSI != nil:
		secret = v.ISCSI.SecretRef
	case v.RBD != nil:
		secret = v.RBD.SecretRef
	case v.ScaleIO != nil:
		secret = v.ScaleIO.SecretRef
	case v.StorageOS != nil:
		secret = v.StorageOS.SecretRef
	}
	if secret != nil {
		l.add(Secret, secret.Name)
	}
}

func (l *refList) addResourceClaims(pod *corev1.Pod) {
	statuses := pod.Status.ResourceClaimStatuses
	for _, claim := range pod.Spec.ResourceClaims {
		name := claim.ResourceClaimName
		if name == nil && claim.ResourceClaimTemplateName != nil {
			if i := slices.IndexFunc(statuses, func(s corev1.PodResourceClaimStatus) bool { return s.Name == claim.Name }); i >= 0 {
				name = statuses[i].ResourceClaimName
			}
		}
		if name != nil {
			l.add(ResourceClaim, *name)
		}
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		l.add(ResourceClaim, extended.ResourceClaimName)
	}
}

// volumeRefs returns a volume's claim, and what it shows to the nodes that see that
// claim: itself and the secrets that a kubelet needs. Without a claim it shows nothing.
func volumeRefs(volume *corev1.PersistentVolume) (claim Ref, refs []Ref) {
	spec := &volume.Spec
	if spec.ClaimRef == nil {
		return Ref{}, nil
	}
	l := refList{namespace: spec.ClaimRef.Namespace}
	if l.add(PersistentVolumeClaim, spec.ClaimRef.Name); len(l.refs) == 0 {
		return Ref{}, nil
	}
	claim, l.refs[0] = l.refs[0], Ref{PersistentVolume, volume.Name}

	// Only the older drivers default to the namespace of the claim.
	switch {
	case spec.AzureFile != nil:
		secret := corev1.SecretReference{Name: spec.AzureFile.SecretName}
		if namespace := spec.AzureFile.SecretNamespace; namespace != nil {
			secret.Namespace = *namespace
		}
		l.addSecrets(l.namespace, &secret)
	case spec.CephFS != nil:
		l.addSecrets(l.namespace, spec.CephFS.SecretRef)
	case spec.FlexVolume != nil:
		l.addSecrets(l.namespace, spec.FlexVolume.SecretRef)
	case spec.ISCSI != nil:
		l.addSecrets(l.namespace, spec.ISCSI.SecretRef)
	case spec.RBD != nil:
		l.addSecrets(l.namespace, spec.RBD.SecretRef)
	case spec.ScaleIO != nil:
		l.addSecrets(l.namespace, spec.ScaleIO.SecretRef)
	case spec.CSI != nil:
		l.addSecrets("", spec.CSI.NodePublishSecretRef, spec.CSI.NodeStageSecretRef, spec.CSI.NodeExpandSecretRef)
	case spec.Cinder != nil:
		l.addSecrets("", spec.Cinder.SecretRef)
	case spec.StorageOS != nil && spec.StorageOS.SecretRef != nil:
		l.addIn(Secret, spec.StorageOS.SecretRef.Namespace, spec.StorageOS.SecretRef.Name)
	}
	return claim, l.distinct()
}

func (l *refList) addSecrets(defaultNamespace string, secrets ...*corev1.SecretReference) {
	for _, secret := range secrets {
		if secret != nil {
			l.addIn(Secret, cmp.Or(secret.Namespace, defaultNamespace), secret.Name)
		}
	}
}
