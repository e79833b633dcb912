package inject

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/kubefan/kubefan/internal/kube/install"
)

// nodeDNSPolicy has a pod use its node's resolver. Despite its value, it is not the default.
const nodeDNSPolicy = corev1.DNSDefault

// These are the parts of a pod that matter here.
type (
	podTemplate struct {
		Metadata struct{ Annotations, Labels struct{} } // decoded only to refuse what is not a mapping
		Spec     editable[podSpec]
	}
	podSpec struct {
		Containers                   []editable[container]
		InitContainers               []editable[container] `yaml:"initContainers"`
		Volumes                      []editable[volume]
		HostNetwork                  bool             `yaml:"hostNetwork"`
		DNSPolicy                    corev1.DNSPolicy `yaml:"dnsPolicy"`
		DNSConfig                    dnsConfig        `yaml:"dnsConfig"`
		ServiceAccountName           string           `yaml:"serviceAccountName"`
		DeprecatedServiceAccount     string           `yaml:"serviceAccount"`
		AutomountServiceAccountToken *bool            `yaml:"automountServiceAccountToken"`
	}
	container struct {
		Name, Image   string
		Command, Args []string
		Env           []editable[variable]
		VolumeMounts  []mount `yaml:"volumeMounts"`
	}
)

func (p *podSpec) allContainers() []editable[container] {
	return slices.Concat(p.InitContainers, p.Containers)
}

// A skipError says why a workload is left as it is. The others can still be pointed at the gateway.
type skipError string

func (e skipError) Error() string { return "is left as it is: " + string(e) }

const errNoToken skipError = "with automountServiceAccountToken false it has no token"

// pointAt gives the target to each container that has a service-account token. automounted says
// whether those that mount none are yet to get one. After an error, the workload's nodes may be
// changed in part, and must not be used.
func (w *workload) pointAt(to target, automounted bool, warn func(string, ...any)) error {
	if err := w.pod.checkResolves(to.server); err != nil {
		return err
	}
	var pointed bool
	var kept []string
	for _, c := range w.pod.allContainers() {
		if setting := c.fields.ownServerSetting(); setting != "" {
			warn("has %s in its container %s, and what uses that is not redirected; remove it, or have it name the server https://%s and the CAs in %s/%s",
				setting, c.fields.Name, to.server, serviceAccountPath, install.CAKey)
		}
		mounts := c.fields.accountMounts()
		if len(mounts) == 0 && !automounted {
			continue
		}
		if ok, err := w.giveBundle(c, mounts, to); err != nil {
			return err
		} else if !ok {
			kept = append(kept, fmt.Sprintf("its container %s mounts %s at %s, and that does not project %s", c.fields.Name, mounts[0].Name, mounts[0].MountPath, clusterCAConfigMap))
			continue
		}
		if err := bypassProxy(c, to.server, warn); err != nil {
			return err
		}
		if replaced := setVariables(c, to.server); replaced != "" {
			warn("had another %s in its container %s, which is replaced", replaced, c.fields.Name)
		}
		pointed = true
	}
	switch {
	case !pointed && len(kept) == 0:
		return errNoToken
	case !pointed:
		return skipError(kept[0])
	}
	for _, reason := range kept {
		warn("is changed only in part: %s", reason)
	}

	w.annotatePods(bundleAnnotation, to.bundle)
	if !w.annotationsFit() {
		return skipError("its annotations have no room for the CAs")
	}
	if w.pod.HostNetwork && to.server.isService() && (w.pod.DNSPolicy == "" || w.pod.DNSPolicy == corev1.DNSClusterFirst) {
		w.spec.set("dnsPolicy", string(corev1.DNSClusterFirstWithHostNet)) // or the pod would use the node's DNS, which knows no Services
	}
	return nil
}

func (w *workload) annotationsFit() bool {
	return apivalidation.ValidateAnnotationsSize(w.template.node.GetAnnotations()) == nil
}
