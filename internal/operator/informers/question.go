package informers

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A question asks whether a term selected an object when it left another.
type question struct {
	selection *Selection
	key       types.NamespacedName
}

// confirmDepartures settles departures as informers progress. It asks the server about
// those that a quiet informer leaves open, since its next bookmark may be a minute away.
func (k *kind) confirmDepartures(ctx context.Context) {
	for failingSince := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-k.confirm:
		}
		began := time.Now()
		questions := k.settleAll()
		pause := 10 * time.Since(began) // however many are open, events get most of the lock
		var err error
		for _, q := range questions {
			if err = q.put(ctx); err != nil {
				klog.FromContext(ctx).V(2).Info("Cannot tell whether an object was deleted", "kind", k.gvk, "object", q.key, "err", err)
				pause = retryDelay(failingSince)
				k.confirm.Raise()
				break
			}
		}
		if err == nil {
			failingSince = time.Now()
		}
		sleep(ctx, pause)
	}
}

// settleAll returns the questions that are left.
func (k *kind) settleAll() (questions []question) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for s := range k.selections {
		for key := range s.departures {
			if s.settle(key) != nil {
				questions = append(questions, question{s, key})
			}
		}
	}
	return questions
}

// put asks about one binding after another, until the departure needs no more answers.
func (q question) put(ctx context.Context) error {
	s, k := q.selection, q.selection.kind
	k.mu.Lock()
	defer k.mu.Unlock()
	for b := s.settle(q.key); b != nil; b = s.settle(q.key) {
		d, at := s.departures[q.key], b.source.metadataAt
		k.mu.Unlock()
		answer, err := ask(ctx, at, only(b.demand.Filter, q.key), d.revision)
		k.mu.Lock()
		if err != nil {
			return err
		}
		d.answers[b] = answer
	}
	return nil
}

// ask lists rather than gets: that needs no further grant, and has the server apply the
// filter. Any later revision than the departure's could catch the object moving back.
func ask(ctx context.Context, at endpoint, filter selector.Filter, when revision) (answer, error) {
	list, err := at.list(ctx, filter, metav1.ListOptions{
		ResourceVersion:      when.String(),
		ResourceVersionMatch: metav1.ResourceVersionMatchExact,
	})
	if apierrors.IsResourceExpired(err) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) {
		list, err = at.list(ctx, filter, metav1.ListOptions{})
	}
	switch {
	case apierrors.IsForbidden(err):
		return selected, nil // its watch outlives the grant, and will say or fail
	case err != nil:
		return unasked, err
	case meta.LenList(list) > 0:
		return selected, nil
	default:
		return notSelected, nil
	}
}

// only narrows a filter to one object.
func only(filter selector.Filter, key types.NamespacedName) selector.Filter {
	return filter.And(selector.NewFilter(key.Namespace, nil, nil)).With(selector.NameField, key.Name)
}
