package access

import (
	"context"
	"crypto/sha256"
	"time"

	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/utils/lru"

	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// A tokenEntry is what the cluster said of a valid token. It never changes.
type tokenEntry struct {
	token   string
	user    user.Info
	asked   time.Time
	expires time.Time     // zero if the token does not say
	boundTo []boundObject // nil unless it is a service account's, and these alone keep it valid
	forget  *time.Timer   // removes the token from the cache; shared with its earlier entries
}

// A tokenCache holds only tokens that the cluster has accepted.
type tokenCache struct {
	reviews singleflight.Group // so only one goroutine at a time writes the entry of a token
	entries *lru.Cache         // from a digest to a *tokenEntry
	keepFor time.Duration
}

func newTokenCache(keepFor time.Duration) *tokenCache {
	evicted := func(_ lru.Key, entry any) { entry.(*tokenEntry).forget.Stop() }
	return &tokenCache{entries: lru.NewWithEvictionFunc(maxRemembered, evicted), keepFor: keepFor}
}

func (t *tokenCache) get(key digest) *tokenEntry {
	found, _ := t.entries.Get(key)
	entry, _ := found.(*tokenEntry)
	return entry
}

func (t *tokenCache) set(key digest, entry *tokenEntry) {
	if earlier := t.get(key); earlier != nil {
		entry.forget = earlier.forget
		entry.forget.Reset(t.keepFor)
	} else {
		entry.forget = time.AfterFunc(t.keepFor, func() { t.entries.Remove(key) })
	}
	t.entries.Add(key, entry)
}

// identify returns a recent decision about the caller's token. If the upstream is away it
// returns that error, beside an earlier decision if there is one.
func (c *Controller) identify(ctx context.Context, caller *Caller) (*tokenEntry, error) {
	key, now := digest(sha256.Sum256([]byte(caller.token))), time.Now()
	known := c.tokens.get(key)
	if known != nil && !known.expires.IsZero() && now.After(known.expires) {
		known = nil
	}
	flow := caller.Flow()
	if known != nil {
		if now.Sub(known.asked) < c.options.ReauthorizeAfter && c.isRecent(known.asked, now, func() standing { return c.standingOfToken(known) }) {
			return known, nil
		}
		flow = flowOf(known.user) // so that made-up tokens from its address cannot crowd it out
	}

	token := caller.token
	select {
	case <-ctx.Done():
		return nil, upstream.Unavailable(ctx.Err())
	case result := <-c.tokens.reviews.DoChan(string(key[:]), func() (any, error) { return c.reviewToken(key, flow, token, known != nil) }):
		if isAway(result.Err) {
			return known, result.Err
		}
		return result.Val.(*tokenEntry), result.Err
	}
}

func (c *Controller) reviewToken(key digest, flow, token string, known bool) (*tokenEntry, error) {
	asked := time.Now()
	denialCounts := !known || c.upstream.Ready()
	u, err := c.reviews.token(c.ctx, flow, token)
	switch {
	case apierrors.IsUnauthorized(err) && !denialCounts:
		return nil, errDeniedWhileStarting
	case apierrors.IsUnauthorized(err):
		c.tokens.entries.Remove(key)
		return nil, err
	case err != nil:
		return nil, err
	}
	claims := claimsOf(token)
	entry := &tokenEntry{token: token, user: u, asked: asked, expires: claims.expiry(), boundTo: claims.boundObjects(u)}
	c.tokens.set(key, entry)
	c.standingOfToken(entry) // so that its objects are being watched by the time that matters
	return entry, nil
}

// standingOfToken compares the cluster's acceptance of a token with the objects that it is bound to.
func (c *Controller) standingOfToken(entry *tokenEntry) standing {
	if entry.boundTo == nil || c.options.Presence == nil {
		return unwatched
	}
	worst := watched
	for _, o := range entry.boundTo {
		switch c.options.Presence(o.resource, o.namespace, o.name, o.uid) {
		case feed.Present:
		case feed.Unknown:
			worst = max(worst, unwatched)
		case feed.Absent:
			worst = disputed
		}
	}
	return worst
}
