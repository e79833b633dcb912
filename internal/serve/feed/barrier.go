package feed

import (
	"context"
	"net/url"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// revisionAt returns a revision that includes every write which had finished at the
// given time.
func (f *Feed) revisionAt(ctx context.Context, at time.Time) (uint64, error) {
	if !at.After(f.started) {
		return f.Mirror.RV(), nil
	}
	ctx, cancel := context.WithTimeout(ctx, upstream.RequestTimeout)
	defer cancel()
	return f.barriers.Do(ctx, at, f.barrierForReaders)
}

// barrierForReaders is barrier with the errors of a Source.
func (f *Feed) barrierForReaders() (rv uint64, err error) {
	// After a restore of etcd, the same revision may stand for another state.
	if err = f.checkIfRequired(); err == nil {
		rv, err = f.barrier()
	}
	switch {
	case err == nil:
		return rv, nil
	case f.stopIfRefused(err) || f.ctx.Err() != nil:
		return 0, mirror.ErrClosed
	default:
		return 0, upstream.Unavailable(err)
	}
}

// barrier returns the cluster's current revision, from a consistent list for one name. That
// costs the upstream a point read, and pushes its watch cache up to that revision.
func (f *Feed) barrier() (uint64, error) {
	client := f.pool.client
	if err := client.Away(); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(f.ctx, upstream.RequestTimeout)
	defer cancel()
	var namespace string
	if f.Resource.Namespaced {
		namespace = metav1.NamespaceDefault // without one, the upstream would scan
	}

	f.pool.counters.barriers.Add(1)
	had := f.Mirror.RV()
	ended := f.barriers.Progress.Sent()
	list, err := client.ListMetadata(ctx, f.Resource.Path(namespace), f.selection.Format.Encoding, url.Values{"fieldSelector": {"metadata.name=kubefan-barrier"}})
	ended(err)
	if client.Observe(err); err != nil {
		return 0, err
	}
	rv, err := strconv.ParseUint(list.ResourceVersion, 10, 64)
	if err == nil && rv < had {
		return 0, f.diverged("the upstream's revision has gone back, as after a restore of etcd")
	}
	if err == nil && rv <= f.Mirror.RV() {
		f.noteProof()
	}
	return rv, err
}
