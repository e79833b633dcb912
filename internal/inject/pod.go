package inject

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

const (
	hostVariable, portVariable = "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"

	serviceAccountPath = "/var/run/secrets/kubernetes.io/serviceaccount"
	volumeName         = "kubefan-api-access"

	// clusterCAConfigMap is in every namespace of a cluster with a controller manager.
	clusterCAConfigMap = "kube-root-ca.crt"
	caKey              = corev1.ServiceAccountRootCAKey

	// nodeDNSPolicy has a pod use its node's resolver. Despite its value, it is not the default.
	nodeDNSPolicy = corev1.DNSDefault
)

// The token's lifetime is the one that admission asks for. kube-apiserver extends
// exactly that one, for clients that never read the file again.
const (
	mountYAML = `
name: ` + volumeName + `
mountPath: ` + serviceAccountPath + `
readOnly: true`

	volumeYAML = `
name: ` + volumeName + `
projected:
  sources:
  - serviceAccountToken:
      path: token
      expirationSeconds: 3607
  - configMap:
      name: ` + clusterCAConfigMap + `
      items:
      - key: ca.crt
        path: ca.crt
  - downwardAPI:
      items:
      - path: namespace
        fieldRef:
          fieldPath: metadata.namespace`
)

// These are the parts of a pod's spec that matter here.
type (
	podSpec struct {
		Containers                   []editable[container]
		InitContainers               []editable[container] `yaml:"initContainers"`
		Volumes                      []volume
		HostNetwork                  bool             `yaml:"hostNetwork"`
		DNSPolicy                    corev1.DNSPolicy `yaml:"dnsPolicy"`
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
	variable struct{ Name, Value string }
	mount    struct {
		Name      string
		MountPath string `yaml:"mountPath"`
	}
	volume struct {
		Name      string
		Projected struct {
			Sources []struct {
				ConfigMap editable[struct{ Name string }] `yaml:"configMap"`
			}
		}
	}
)

// pointAt gives the server's address and the CAs to each container that has a service-account
// token. It reports whether there was such a container.
func (w *workload) pointAt(server address, automounted bool, warn func(string, ...any)) (pointed bool, err error) {
	var warned bool
	for _, c := range slices.Concat(w.pod.InitContainers, w.pod.Containers) {
		// Keep the mounts at or below the service-account path.
		mounts := slices.DeleteFunc(slices.Clone(c.fields.VolumeMounts), func(m mount) bool { return !strings.HasPrefix(m.path()+"/", serviceAccountPath+"/") })
		switch {
		case len(mounts) == 0 && !automounted:
			continue
		case len(mounts) == 0:
			if err := w.ensureVolume(); err != nil {
				return false, err
			}
			list := c.list("volumeMounts")
			list.Content = append(list.Content, yaml.MustParse(mountYAML).YNode())
		case len(mounts) > 1 || mounts[0].path() != serviceAccountPath || !w.projectBundle(mounts[0].Name):
			warn("keeps its container %s as it is: it mounts %s at %s, and that does not project %s",
				c.fields.Name, mounts[0].Name, mounts[0].MountPath, clusterCAConfigMap)
			warned = true
			continue
		}
		if replaced := setVariables(c, server); replaced != "" {
			warn("had %s in its container %s, which is replaced", replaced, c.fields.Name)
		}
		pointed = true
	}

	switch {
	case !pointed && !warned:
		warn("is left as it is: with automountServiceAccountToken false it has no token")
	case pointed && w.pod.HostNetwork && server.isService() && (w.pod.DNSPolicy == "" || w.pod.DNSPolicy == corev1.DNSClusterFirst):
		w.spec.set("dnsPolicy", string(corev1.DNSClusterFirstWithHostNet)) // or the pod would use the node's DNS, which knows no Services
	}
	return pointed, nil
}

// path returns the clean mount path, with /run written as /var/run. In most images they are the same folder.
func (m mount) path() string {
	clean := path.Clean(m.MountPath)
	if strings.HasPrefix(clean, "/run/") {
		return "/var" + clean
	}
	return clean
}

// ensureVolume adds a volume like the one that the ServiceAccount admission plugin would add,
// unless an earlier run did, and makes it project the ConfigMap with both CAs.
func (w *workload) ensureVolume() error {
	if !slices.ContainsFunc(w.pod.Volumes, func(v volume) bool { return v.Name == volumeName }) {
		node, list := yaml.MustParse(volumeYAML).YNode(), w.spec.list("volumes")
		var added volume
		if err := node.Decode(&added); err != nil {
			return err
		}
		list.Content, w.pod.Volumes = append(list.Content, node), append(w.pod.Volumes, added)
	}
	if !w.projectBundle(volumeName) {
		return w.errorAt(w.spec.list("volumes").Line, "a volume is already named %s; rename it", volumeName)
	}
	return nil
}

// projectBundle puts the bundle in place of the cluster's CA, or of an earlier bundle, if
// the named volume projects one, and reports whether it does. The rest of the volume, such as the
// audience of its token, stays.
func (w *workload) projectBundle(name string) bool {
	for _, v := range w.pod.Volumes {
		for _, source := range v.Projected.Sources {
			if from := source.ConfigMap.fields.Name; v.Name == name && (from == clusterCAConfigMap || strings.HasSuffix(from, bundleSuffix)) {
				source.ConfigMap.set("name", bundleName(w))
				return true
			}
		}
	}
	return false
}

// setVariables sets the server's host and port in a container's environment. If that replaces a
// different value, it returns words for the warning. New variables go first, so that
// $(KUBERNETES_SERVICE_HOST) in any other variable expands to the gateway.
func setVariables(c editable[container], server address) (replaced string) {
	env := c.list("env")
	for _, want := range []variable{{portVariable, server.port}, {hostVariable, server.host}} {
		var found bool
		for _, v := range c.fields.Env {
			if v.fields.Name != want.Name {
				continue
			}
			if found = true; v.fields != want {
				replaced = "another " + want.Name
				_ = v.node.PipeE(yaml.Clear("valueFrom")) // fails only on what is not a mapping
				v.set("value", want.Value)
			}
		}
		if !found {
			env.Content = slices.Insert(env.Content, 0, mapping("name", want.Name, "value", want.Value))
		}
	}
	return replaced
}
