package nodegraph

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// ignored holds the strings that look like a reference and that the Node authorizer
// does not follow, by the end of their path.
var ignored = map[string]string{
	".Key":                                 "a key within the object",
	".Items.Path":                          "where a key is mounted",
	".Namespace":                           "goes with a name",
	".SecretNamespace":                     "goes with a name",
	".CephFS.SecretFile":                   "a file on the node",
	".CSI.ControllerPublishSecretRef.Name": "for the controller, not the node",
	".CSI.ControllerExpandSecretRef.Name":  "for the controller, not the node",
	".StorageOS.SecretRef.APIVersion":      "the rest of an ObjectReference",
	".StorageOS.SecretRef.FieldPath":       "the rest of an ObjectReference",
	".StorageOS.SecretRef.Kind":            "the rest of an ObjectReference",
	".StorageOS.SecretRef.ResourceVersion": "the rest of an ObjectReference",
	".StorageOS.SecretRef.UID":             "the rest of an ObjectReference",
}

var referenceLike = regexp.MustCompile(`(?i)secret|configmap|^LocalObjectReference$`)

// suspects returns the paths to the strings in t that lie below a field or type which is referenceLike.
func suspects(t reflect.Type, path []string, suspect bool) (paths [][]string) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return suspects(t.Elem(), path, suspect)
	case reflect.String:
		if suspect {
			paths = append(paths, path)
		}
	case reflect.Struct:
		for field := range t.Fields() {
			if field.IsExported() {
				below := suspect || referenceLike.MatchString(t.Name()) || referenceLike.MatchString(field.Name)
				paths = append(paths, suspects(field.Type, append(slices.Clip(path), field.Name), below)...)
			}
		}
	}
	return paths
}

// plant sets the string at a path to "target", and any namespace beside it to "ns".
func plant(v reflect.Value, path []string) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		plant(v.Elem(), path)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		plant(v.Index(0), path)
	case reflect.String:
		v.SetString("target")
	case reflect.Struct:
		if namespace := v.FieldByName("Namespace"); len(path) == 1 && namespace.Kind() == reflect.String {
			namespace.SetString("ns")
		}
		plant(v.FieldByName(path[0]), path[1:])
	}
}

func TestEveryReferenceInTheAPIIsFollowedOrKnowinglyIgnored(t *testing.T) {
	unused := sets.KeySet(ignored)
	check := func(root reflect.Type, path []string, refs []Ref) {
		name := root.Name() + "." + strings.Join(path, ".")
		want := Ref{Secret, "ns/target"}
		if strings.Contains(name, "ConfigMap") {
			want.Kind = ConfigMap
		}
		isIgnored := false
		for suffix := range ignored {
			if strings.HasSuffix(name, suffix) {
				isIgnored = true
				unused.Delete(suffix)
			}
		}
		if followed := slices.Contains(refs, want); followed == isIgnored {
			t.Errorf("%s: followed is %t and ignored is %t; see what the Node authorizer does with it", name, followed, isIgnored)
		}
	}

	pod, volume := reflect.TypeFor[corev1.Pod](), reflect.TypeFor[corev1.PersistentVolume]()
	for _, path := range suspects(pod, nil, false) {
		planted := modelPod{Node: "n"}.named("a")
		plant(reflect.ValueOf(planted).Elem(), path)
		check(pod, path, podRefs(planted))
	}
	for _, path := range suspects(volume, nil, false) {
		planted := modelVolume{Claim: "claim"}.named("a")
		planted.Spec.CSI = nil
		plant(reflect.ValueOf(planted).Elem(), path)
		_, refs := volumeRefs(planted)
		check(volume, path, refs)
	}
	if len(unused) > 0 {
		t.Errorf("the API no longer has %q", sets.List(unused))
	}
}

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestPodShowsItsAccountAndClaims(t *testing.T) {
	pod := decode[corev1.Pod](t, `
metadata: {namespace: ns, name: web}
spec:
  nodeName: worker
  serviceAccountName: account
  volumes:
  - {name: data, persistentVolumeClaim: {claimName: kept}}
  - {name: scratch, ephemeral: {}}
  resourceClaims:
  - {name: a, resourceClaimName: direct}
  - {name: b, resourceClaimTemplateName: template}
  - {name: not-yet-made, resourceClaimTemplateName: template}
  - {name: not-needed, resourceClaimTemplateName: template}
status:
  phase: Succeeded
  resourceClaimStatuses:
  - {name: a, resourceClaimName: overruled}
  - {name: b, resourceClaimName: generated}
  - {name: not-needed}
  - {name: not-in-the-spec, resourceClaimName: stray}
  extendedResourceClaimStatus: {resourceClaimName: extended}
`)
	want := []Ref{
		{PersistentVolumeClaim, "ns/kept"}, {PersistentVolumeClaim, "ns/web-scratch"}, {ServiceAccount, "ns/account"},
		{ResourceClaim, "ns/direct"}, {ResourceClaim, "ns/extended"}, {ResourceClaim, "ns/generated"},
	}
	if got := podRefs(pod); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestVolumesSecretIsInTheNamespaceThatItsDriverUses(t *testing.T) {
	for source, want := range map[string]string{
		"azureFile: {secretName: s}":                           "claimant/s",
		"azureFile: {secretName: s, secretNamespace: own}":     "own/s",
		"cephfs: {secretRef: {name: s}}":                       "claimant/s",
		"flexVolume: {secretRef: {name: s}}":                   "claimant/s",
		"iscsi: {secretRef: {name: s}}":                        "claimant/s",
		"rbd: {secretRef: {name: s}}":                          "claimant/s",
		"rbd: {secretRef: {name: s, namespace: own}}":          "own/s",
		"scaleIO: {secretRef: {name: s}}":                      "claimant/s",
		"cinder: {secretRef: {name: s}}":                       "",
		"csi: {nodeStageSecretRef: {name: s}}":                 "",
		"storageos: {secretRef: {name: s}}":                    "",
		"storageos: {secretRef: {name: kube-system/s}}":        "",
		"rbd: {secretRef: {name: s, namespace: kube-system/}}": "",
	} {
		_, refs := volumeRefs(decode[corev1.PersistentVolume](t, "spec: {claimRef: {namespace: claimant, name: c}, "+source+"}"))
		var got string
		if refs[0].Kind == Secret {
			got = refs[0].Key
		}
		if got != want {
			t.Errorf("%s shows the secret %q, want %q", source, got, want)
		}
	}
}
