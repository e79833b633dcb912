package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubefan/kubefan/internal/kube/protofield"
)

// A Page is one answer to a list, with each item as it would stand in a watch event.
type Page struct {
	Meta  metav1.ListMeta
	Items [][]byte
	// Empty is an object of the items' kind with no content, for Format.Bookmark.
	Empty []byte
}

func (jsonEncoding) ReadPage(body []byte, kind string) (Page, error) {
	var list struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta   `json:"metadata"`
		Items    []json.RawMessage `json:"items"`
	}
	if err := json.Unmarshal(body, &list); err != nil {
		return Page{}, err
	}
	opening := appendJSONType(nil, metav1.TypeMeta{APIVersion: list.APIVersion, Kind: kind})
	page := Page{Meta: list.Metadata, Empty: slices.Concat(opening, []byte(`"metadata":{}}`))}
	for _, item := range list.Items {
		if !gjson.GetBytes(item, "kind").Exists() { // only a list of a built-in resource leaves it out
			item = slices.Concat(opening, bytes.TrimPrefix(item, []byte{'{'}))
		}
		page.Items = append(page.Items, item)
	}
	return page, nil
}

func (protobufEncoding) ReadPage(body []byte, kind string) (page Page, _ error) {
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(bytes.TrimPrefix(body, []byte(magic))); err != nil {
		return page, err
	}
	t := metav1.TypeMeta{APIVersion: envelope.APIVersion, Kind: kind}
	var r protofield.Reader
	page.Empty = enveloped(t, protofield.Append(nil, bodyMetadata, ""))
	for item := range r.Repeated(envelope.Raw, listItems) {
		page.Items = append(page.Items, enveloped(t, item))
	}
	return page, errors.Join(page.Meta.Unmarshal(r.Bytes(envelope.Raw, listMetadata)), r.Err())
}
