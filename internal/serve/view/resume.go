package view

import (
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// listLifetime is how soon a watch must follow the list of Members that it continues.
const listLifetime = 30 * time.Second

// A listKey is all that a list and the watch that continues it have in common.
type listKey struct {
	caller    [sha256.Size]byte
	selectors [sha256.Size]byte // a digest, since a selector can be large
	rv        uint64
	// connection is empty unless only a watch on the list's own connection may continue it.
	connection string
}

func (r *Read) listKey(rv uint64) listKey {
	return listKey{caller: r.Caller.ID(), selectors: sha256.Sum256([]byte(r.Selectors)), rv: rv}
}

// recentLists are the lists of some Members that a watch may still continue. The zero value works.
type recentLists struct {
	mu    sync.Mutex // guards byKey
	byKey map[listKey]*recentList
}

// A recentList stands for all the recent lists that have one key.
type recentList struct {
	position uint64    // from which their watches start
	watches  int       // that may still continue from it: one for each list
	latest   time.Time // when the last list was made
	expiry   *time.Timer
}

// add notes a list, and the earliest position at which any client was told its resourceVersion.
// The watch starts there, since it may come from another client with the same credential, and
// to hear of a change twice does no lasting harm.
func (r *recentLists) add(key listKey, position uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byKey == nil {
		r.byKey = map[listKey]*recentList{}
	}
	l := r.byKey[key]
	if l == nil {
		l = &recentList{expiry: time.AfterFunc(listLifetime, func() { r.expire(key) })}
		r.byKey[key] = l
	}
	if l.watches == 0 || position < l.position {
		l.position = position
	}
	l.watches++
	l.latest = time.Now()
}

func (r *recentLists) expire(key listKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if left := listLifetime - time.Since(r.byKey[key].latest); left > 0 {
		r.byKey[key].expiry.Reset(left)
	} else {
		delete(r.byKey, key)
	}
}

// take returns the position from which the watch that continues a list starts. It fails
// with reason Expired if there is no such list, or if each has had its watch.
func (r *recentLists) take(key listKey, connection string) (position uint64, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.byKey[key]
	if key.connection = connection; l == nil || l.watches == 0 {
		l = r.byKey[key]
	}
	if l == nil || l.watches == 0 {
		return 0, apierrors.NewResourceExpired(fmt.Sprintf(
			"resourceVersion %d does not say which objects of a node's view a client holds; list again and watch from that list", key.rv))
	}
	l.watches--
	return l.position, nil
}
