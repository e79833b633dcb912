package reads

import (
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

func (rd *read) list() (*Answer, error) {
	if resp, err := rd.waitFresh(rd.askAgain); err != nil {
		return nil, err
	} else if resp != nil {
		return forwarded(resp), nil
	}

	snapshot, err := rd.source.Snapshot(rd.selector, rd.freshness)
	if apierrors.IsResourceExpired(err) {
		// etcd's history may go back further than the journal.
		if resp := rd.askAgain(nil); resp != nil {
			return forwarded(resp), nil
		}
	}
	if err != nil {
		return nil, err
	}
	if _, err := rd.confirmAccess(); err != nil {
		return nil, err
	}
	page, err := rd.page(snapshot)
	if err != nil {
		return nil, err
	}
	list, err := rd.hold(page, snapshot.Snapshot)
	return &Answer{List: list}, err
}

func newList(resource *catalog.Resource, items []*wire.Object) *wire.List {
	t := metav1.TypeMeta{APIVersion: resource.GroupVersion().String(), Kind: resource.ListKind}
	return &wire.List{Type: t, Custom: resource.Origin == catalog.Custom, Items: items}
}

// page returns the page of a snapshot that a list asks for.
func (q *query) page(snapshot feed.Snapshot) (*wire.List, error) {
	limit := q.limit
	if snapshot.OnePage {
		limit = 0
	}
	list := newList(q.resource, snapshot.List(q.from, limit))
	list.Meta.ResourceVersion = strconv.FormatUint(snapshot.ResourceVersion, 10)
	single := q.selector.Name() != "" && (q.selector.Namespace() != "" || !q.resource.Namespaced)
	if limit == 0 || int64(len(list.Items)) < limit || single {
		return list, nil
	}

	last := list.Items[len(list.Items)-1].Key
	remaining := int64(snapshot.Remaining(last))
	if remaining == 0 {
		return list, nil
	}
	if !q.selector.Filters() {
		list.Meta.RemainingItemCount = &remaining
	}
	var err error
	list.Meta.Continue, err = storage.EncodeContinue(keyBase+"/"+last+"\x00", q.keyRoot, int64(snapshot.ResourceVersion))
	return list, err
}
