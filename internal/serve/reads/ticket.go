package reads

import (
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/serve/mirror"
)

// ticketLifetime is how soon a watch must follow the list of a share that it continues.
const ticketLifetime = 30 * time.Second

// A ticketKey is all that a list and the watch that continues it have in common.
type ticketKey struct {
	caller    [sha256.Size]byte
	share     *mirror.Mirror
	selection [sha256.Size]byte // a digest, since a selector can be large
	rv        uint64
}

// A ticket says where in a share's sequence a list was made.
type ticket struct {
	sequence uint64
	watches  int       // that may still continue from it: one for each list
	issued   time.Time // when it last was
	expiry   *time.Timer
}

// tickets are the lists of shares that this replica has just given out.
type tickets struct {
	mu    sync.Mutex // guards byKey
	byKey map[ticketKey]*ticket
}

func (rd *read) ticketKey(rv uint64) ticketKey {
	return ticketKey{rd.Caller.ID(), rd.holding.Mirror, sha256.Sum256([]byte(rd.selector.Namespace() + rd.selectors)), rv}
}

// issue notes a list. If two with the same resourceVersion differ, both watches
// start from the earlier: to hear of a change twice does no lasting harm.
func (t *tickets) issue(key ticketKey, sequence uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[ticketKey]*ticket{}
	}
	issued := t.byKey[key]
	if issued == nil {
		issued = &ticket{}
		t.byKey[key] = issued
	}
	if issued.watches == 0 {
		issued.sequence = sequence
	}
	issued.sequence, issued.issued = min(issued.sequence, sequence), time.Now()
	issued.watches++
	if issued.expiry == nil {
		issued.expiry = time.AfterFunc(ticketLifetime, func() { t.expire(key) })
	}
}

func (t *tickets) expire(key ticketKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if left := ticketLifetime - time.Since(t.byKey[key].issued); left > 0 {
		t.byKey[key].expiry.Reset(left)
	} else {
		delete(t.byKey, key)
	}
}

// redeem returns where the watch that follows a list starts.
func (t *tickets) redeem(key ticketKey) (sequence uint64, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	issued := t.byKey[key]
	if issued == nil || issued.watches == 0 {
		return 0, apierrors.NewResourceExpired(fmt.Sprintf(
			"resourceVersion %d does not say which objects of a node's view a client holds; list again and watch from that list", key.rv))
	}
	issued.watches--
	return issued.sequence, nil
}
