package feed

import (
	"errors"
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	checkPageTimeout = time.Minute
	maxCheckPause    = 30 * time.Second
)

// selfChecks is the state of a feed's self-checks.
type selfChecks struct {
	// required is set from the loss of a connection until the next self-check.
	// etcd may have been restored meanwhile, and a watch from a revision of the
	// old history would then go on, with no error, in the new one.
	required atomic.Bool

	mu sync.Mutex // admits one required self-check at a time, and guards the fields below
	// A self-check is a list, so a server that is still recovering is given time.
	failure error
	pause   time.Duration
	retryAt time.Time
}

// checkIfRequired compares the mirror with the upstream if a connection has been lost
// since the last self-check. It must succeed before the mirror's RV may move.
func (f *Feed) checkIfRequired() error {
	if !f.check.required.Load() {
		return nil
	}
	f.check.mu.Lock()
	defer f.check.mu.Unlock()
	if !f.check.required.Load() {
		return nil
	}
	c := &f.check
	if time.Now().Before(c.retryAt) {
		return c.failure
	}
	if _, err := f.compare(f.barrierScope(), nil); err != nil {
		return err
	}
	switch c.failure = f.selfCheck(); {
	case c.failure == nil:
		// The revisions beyond the mirror's may be of the old history.
		f.recent.forget()
		f.Mirror.DoubtLaterRevisions()
		c.pause = 0
		c.required.Store(false)
	case apierrors.IsResourceExpired(c.failure):
		f.restart("the upstream was away, and has compacted the revision that the mirror is at")
	default:
		c.pause = min(max(2*c.pause, retryInterval), maxCheckPause)
		c.retryAt = time.Now().Add(wait.Jitter(c.pause, 0.5))
	}
	return c.failure
}

// keepChecking compares the mirror with the upstream from time to time, and soon
// after a lost connection: on a quiet resource no event would come to cause that check.
func (f *Feed) keepChecking() {
	interval := f.pool.options.SelfCheckInterval
	for due := time.Now().Add(wait.Jitter(interval, 0.2)); f.pause(min(interval, time.Second)); {
		err := f.checkIfRequired()
		if err == nil && time.Now().After(due) {
			f.checkRelease() // which may have failed when the watch opened
			if _, err = f.compare(f.barrierScope(), nil); err == nil {
				err = f.selfCheck()
			}
			due = time.Now().Add(wait.Jitter(interval, 0.2))
		}
		if err != nil {
			klog.FromContext(f.ctx).V(2).Info("Could not compare the mirror with the upstream", "err", err)
		}
	}
}

// selfCheck compares the mirror's names and resourceVersions with a list at the same revision.
// If they differ it stops the feed.
//
// etcd may have compacted the revision of a quiet resource. The list is then of the present, in
// which an object that is no newer than the mirror must be in it as it is. If one of the
// mirror's is missing, it may have been deleted since or be from another history. Nothing says
// which, so that fails with the upstream's 410.
func (f *Feed) selfCheck() error {
	objects, at, err := f.held(scope{}, mirror.Latest)
	if err != nil {
		return err
	}
	held := make(wire.Versions, len(objects))
	for _, o := range objects {
		held[o.Key] = o.RV
	}
	list := func(at url.Values) (listedVersions, error) {
		return f.listVersions(scope{}, at, checkPageTimeout, new(upstream.Progress))
	}
	listed, err := list(atRevision(at, metav1.ResourceVersionMatchExact))
	var compacted error
	if apierrors.IsResourceExpired(err) {
		compacted = err
		listed, err = list(nil)
	}
	if err != nil {
		return err
	}

	for key, rv := range listed.byKey {
		if rv <= at && held[key] != rv {
			return f.diverged(fmt.Sprintf("at revision %d it lacks the upstream's version of an object", at))
		}
		delete(held, key)
	}
	switch {
	case len(held) == 0:
		f.pool.counters.selfChecks.Add(1)
		return nil
	case compacted != nil:
		return compacted
	default:
		return f.diverged(fmt.Sprintf("at revision %d it holds %d objects that the upstream lacks", at, len(held)))
	}
}

// diverged stops a feed whose mirror contradicts the upstream. The details go to
// the log alone, as they may name objects that a watcher is not allowed to see.
func (f *Feed) diverged(details string) error {
	err := errors.New(details)
	if f.ctx.Err() == nil {
		f.pool.counters.mismatches.Add(1)
		klog.FromContext(f.ctx).Error(err, "A mirror differs from the upstream and will be refilled")
		f.restart("it differs from the upstream")
	}
	return err
}
