package inject

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubefan/kubefan/internal/kube/install"
)

const (
	serviceAccountPath = "/var/run/secrets/kubernetes.io/serviceaccount"
	volumeName         = "kubefan-api-access"

	bundleAnnotation = "kubefan.io/ca-bundle"
	bundleFieldPath  = "metadata.annotations['" + bundleAnnotation + "']"
	// bundleConfigMapSuffix ends the names of the ConfigMaps that stored manifests may have a bundle in.
	bundleConfigMapSuffix = "-kubefan-ca"

	// clusterCAConfigMap is in every namespace of a cluster with a controller manager.
	clusterCAConfigMap = "kube-root-ca.crt"
	// serviceCAConfigMap is in every namespace of OpenShift, whose admission projects it too.
	serviceCAConfigMap = "openshift-service-ca.crt"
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
  - downwardAPI:
      items:
      - path: namespace
        fieldRef:
          fieldPath: metadata.namespace`

	serviceCASourceYAML = `
  - configMap:
      name: ` + serviceCAConfigMap + `
      optional: true
      items:
      - key: service-ca.crt
        path: service-ca.crt`
)

type (
	mount struct {
		Name      string
		MountPath string `yaml:"mountPath"`
	}
	volume struct {
		Name      string
		Projected struct{ Sources []editable[volumeSource] }
	}
	volumeSource struct {
		ServiceAccountToken struct{ Path string } `yaml:"serviceAccountToken"`
		ConfigMap           struct {
			Name  string
			Items []editable[struct{}]
		} `yaml:"configMap"`
		DownwardAPI struct{ Items []downwardFile } `yaml:"downwardAPI"`
	}
	downwardFile struct {
		FieldRef struct {
			FieldPath string `yaml:"fieldPath"`
		} `yaml:"fieldRef"`
	}
)

// accountMounts returns the mounts at or below the service-account path.
func (c container) accountMounts() []mount {
	return slices.DeleteFunc(slices.Clone(c.VolumeMounts), func(m mount) bool { return !strings.HasPrefix(m.path()+"/", serviceAccountPath+"/") })
}

// path returns the clean mount path, with /run written as /var/run. In most images they are the same folder.
func (m mount) path() string {
	clean := path.Clean(m.MountPath)
	if strings.HasPrefix(clean, "/run/") {
		return "/var" + clean
	}
	return clean
}

// giveBundle makes the bundle a container's ca.crt. It reports false if the container takes that
// file from somewhere that cannot be changed.
func (w *workload) giveBundle(c editable[container], mounts []mount, to target) (bool, error) {
	switch {
	case len(mounts) == 0:
		list := c.list("volumeMounts")
		list.Content = append(list.Content, yaml.MustParse(mountYAML).YNode())
		return true, w.ensureVolume(to)
	case len(mounts) > 1 || mounts[0].path() != serviceAccountPath:
		return false, nil
	case mounts[0].Name == volumeName:
		return true, w.ensureVolume(to)
	}
	own := w.pod.volume(mounts[0].Name)
	return own != nil && own.fields.projectBundle(), nil
}

func (p *podSpec) volume(name string) *editable[volume] {
	if i := slices.IndexFunc(p.Volumes, func(v editable[volume]) bool { return v.fields.Name == name }); i >= 0 {
		return &p.Volumes[i]
	}
	return nil
}

// ensureVolume adds a volume like the one that the ServiceAccount admission plugin would add,
// unless an earlier run did, and makes it project the bundle.
func (w *workload) ensureVolume(to target) error {
	if w.pod.volume(volumeName) == nil {
		text := volumeYAML
		if to.serviceCA {
			text += serviceCASourceYAML
		}
		node, list := yaml.MustParse(text).YNode(), w.spec.list("volumes")
		var added editable[volume]
		if err := node.Decode(&added); err != nil {
			return err
		}
		list.Content, w.pod.Volumes = append(list.Content, node), append(w.pod.Volumes, added)
	}
	if v := w.pod.volume(volumeName); !v.fields.hasToken() || !v.fields.projectBundle() {
		return w.errorAt(v.node.YNode().Line, "a volume is already named %s, and lacks the account's token or CA; rename it", volumeName)
	}
	return nil
}

func (v volume) hasToken() bool {
	return slices.ContainsFunc(v.Projected.Sources, func(s editable[volumeSource]) bool {
		return s.fields.ServiceAccountToken.Path == corev1.ServiceAccountTokenKey
	})
}

// projectBundle puts the bundle in place of the cluster's CA, or of an earlier bundle, if the
// volume projects one, and reports whether it does. The file keeps its path and mode, and the
// volume its other sources.
func (v volume) projectBundle() (found bool) {
	for _, source := range v.Projected.Sources {
		from := source.fields.ConfigMap
		if from.Name != clusterCAConfigMap && !strings.HasSuffix(from.Name, bundleConfigMapSuffix) {
			found = found || slices.ContainsFunc(source.fields.DownwardAPI.Items, func(f downwardFile) bool { return f.FieldRef.FieldPath == bundleFieldPath })
			continue
		}
		if source.node.Field("configMap") == nil {
			return true // for an earlier container
		}
		if len(from.Items) == 0 {
			from.Items = []editable[struct{}]{{node: yaml.NewRNode(mapping("path", install.CAKey))}}
		}
		source.remove("configMap")
		files := source.child("downwardAPI").list("items")
		for _, file := range from.Items {
			file.remove("key")
			file.child("fieldRef").set("fieldPath", bundleFieldPath)
			files.Content = append(files.Content, file.node.YNode())
		}
		found = true
	}
	return found
}
