package reads

import (
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

func (rd *read) get() (*Answer, error) {
	cached := rd.freshness == current && rd.hasCachedGets()
	if !cached {
		if resp, err := rd.freshen(rd.askAsIs); err != nil {
			return nil, err
		} else if resp != nil {
			return forwarded(resp), nil
		}
	}

	object, err := rd.holding.Mirror.Get(wire.Key(rd.selector.Namespace(), rd.selector.Name()))
	if err != nil {
		return nil, err
	}
	if object != nil && !rd.selector.Matches(&object.Attributes) {
		object = nil // outside the view
	}
	if object == nil && cached {
		return nil, errForward
	}
	if _, err := rd.clearance(); err != nil {
		return nil, err
	}
	if object == nil {
		return nil, apierrors.NewNotFound(rd.resource.GroupResource(), rd.selector.Name())
	}
	return &Answer{Object: object}, nil
}

func (rd *read) list() (*Answer, error) {
	if resp, err := rd.freshen(rd.askAsIs); err != nil {
		return nil, err
	} else if resp != nil {
		return forwarded(resp), nil
	}

	at := mirror.Latest
	if rd.freshness == exact {
		at = rd.rv
	}
	snapshot, err := rd.holding.Mirror.Snapshot(rd.selector, at)
	if apierrors.IsResourceExpired(err) {
		// etcd's history may go back further than the journal.
		if resp := rd.askAsIs(); resp != nil {
			return forwarded(resp), nil
		}
	}
	if err != nil {
		return nil, err
	}
	if _, err := rd.clearance(); err != nil {
		return nil, err
	}
	list, err := rd.page(snapshot)
	if rd.isShare() {
		list.Meta.ResourceVersion = strconv.FormatUint(rd.holding.ShareRV, 10)
		rd.tickets.issue(rd.ticketKey(rd.holding.ShareRV), snapshot.RV)
	}
	return &Answer{List: list}, err
}

func (q *query) page(snapshot *mirror.Snapshot) (*wire.List, error) {
	list := &wire.List{
		Type:   metav1.TypeMeta{APIVersion: q.resource.GroupVersion().String(), Kind: q.resource.ListKind},
		Meta:   metav1.ListMeta{ResourceVersion: strconv.FormatUint(snapshot.RV, 10)},
		Custom: q.resource.Origin == catalog.Custom,
		Items:  snapshot.List(q.from, q.limit),
	}
	single := q.selector.Name() != "" && (q.selector.Namespace() != "" || !q.resource.Namespaced)
	if q.limit == 0 || int64(len(list.Items)) < q.limit || single {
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
	list.Meta.Continue, err = storage.EncodeContinue(keyBase+"/"+last+"\x00", q.keyRoot, int64(snapshot.RV))
	return list, err
}
