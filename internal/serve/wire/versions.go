package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/kube/protofield"
)

// Versions are the resourceVersions of some objects, by their keys.
type Versions map[string]uint64

func (v Versions) add(namespace, name, rv string) (err error) {
	v[Key(namespace, name)], err = strconv.ParseUint(rv, 10, 64)
	return err
}

// Equal reports whether v has these versions of these objects, and no others.
func (v Versions) Equal(objects []*Object) bool {
	return len(objects) == len(v) && !slices.ContainsFunc(objects, func(o *Object) bool { return v[o.Key] != o.RV })
}

func (jsonEncoding) ReadVersions(body []byte, into Versions) (metav1.ListMeta, error) {
	var list struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []struct {
			Metadata struct {
				Namespace       string `json:"namespace"`
				Name            string `json:"name"`
				ResourceVersion string `json:"resourceVersion"`
			} `json:"metadata"`
		} `json:"items"`
	}
	err := json.Unmarshal(body, &list)
	for _, item := range list.Items {
		err = cmp.Or(err, into.add(item.Metadata.Namespace, item.Metadata.Name, item.Metadata.ResourceVersion))
	}
	return list.Metadata, err
}

func (protobufEncoding) ReadVersions(body []byte, into Versions) (meta metav1.ListMeta, err error) {
	var r protofield.Reader
	list := r.Bytes(bytes.TrimPrefix(body, []byte(magic)), envelopeBody)
	for item := range r.Repeated(list, listItems) {
		m := r.Bytes(item, bodyMetadata)
		err = cmp.Or(err, into.add(string(r.Bytes(m, metadataNamespace)), string(r.Bytes(m, metadataName)), string(r.Bytes(m, metadataRV))))
	}
	err = errors.Join(err, meta.Unmarshal(r.Bytes(list, listMetadata)), r.Err())
	return meta, err
}
