package informers

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// probeSeconds is the timeout of a probe. kube-apiserver sends a bookmark two seconds before a
	// watch times out, so this is the shortest watch that gets one.
	probeSeconds = 3
	maxProbes    = 3
)

// waitForRevision returns once the informer has delivered every change up to target. A watch with
// no events does not show how far it has come, so it sends probes while it waits. It fails if the
// server sends no bookmarks, or if the informer is still behind after the time of maxProbes probes.
func (i *informer) waitForRevision(ctx context.Context, target revision) error {
	if target == 0 {
		return errors.New("the server does not number its revisions")
	}
	ctx, cancel := context.WithTimeout(ctx, maxProbes*probeSeconds*time.Second)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for range maxProbes {
			if proven, err := i.probe(ctx, target); proven || err != nil {
				return err
			}
		}
		return errors.New("the bookmarks stay behind")
	})
	err := i.await(ctx, func() bool { return i.progress >= target })
	cancel()
	if probeErr := group.Wait(); err != nil {
		return errors.Join(err, probeErr)
	}
	return nil
}

// probe opens a second, short watch with the informer's filter, from the informer's revision. A
// bookmark on that watch shows that nothing matched between its last event and the bookmark. So
// once the informer has applied that last event, its progress can be raised to the bookmark. proven
// reports whether the informer has reached target.
func (i *informer) probe(ctx context.Context, target revision) (proven bool, err error) {
	i.kind.mu.RLock()
	last := i.progress
	i.kind.mu.RUnlock()
	if last >= target {
		return true, nil
	}

	w, err := i.metadataAt.watch(ctx, i.term.Filter, metav1.ListOptions{
		ResourceVersion:     last.String(),
		AllowWatchBookmarks: true,
		TimeoutSeconds:      new(int64(probeSeconds)),
	})
	if err != nil {
		return false, err
	}
	defer w.Stop()
	bookmarked := false
	for event := range w.ResultChan() {
		if event.Type == watch.Error {
			return false, apierrors.FromObject(event.Object)
		}
		resourceVersion, _ := meta.NewAccessor().ResourceVersion(event.Object)
		at := parseRevision(resourceVersion)
		if event.Type == watch.Bookmark {
			bookmarked = true
		} else {
			last = at
		}
		if at < target {
			continue
		}
		err := i.await(ctx, func() bool { return i.progress >= last })
		if err == nil {
			i.update(func() { i.progress = max(i.progress, at) })
		}
		return err == nil, err
	}
	if !bookmarked {
		return false, errors.New("the server sent no bookmark")
	}
	return false, nil
}
