package reads

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/serve/wire"
)

func (rd *read) get() (*Answer, error) {
	if resp, err := rd.waitFresh(rd.askAgain); err != nil {
		return nil, err
	} else if resp != nil {
		return forwarded(resp), nil
	}

	object, err := rd.source.Get(wire.Key(rd.selector.Namespace(), rd.selector.Name()))
	if err != nil {
		return nil, err
	}
	if _, err := rd.confirmAccess(); err != nil {
		return nil, err
	}
	// In a view, the selector may leave out an object that the source has.
	if object == nil || !rd.selector.Matches(&object.Attributes) {
		return nil, apierrors.NewNotFound(rd.resource.GroupResource(), rd.selector.Name())
	}
	return &Answer{Object: object}, nil
}
