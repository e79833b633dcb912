package access

import (
	"context"
	"crypto/sha256"
	"maps"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// A tokenEntry is what the cluster said of a valid token. It never changes.
type tokenEntry struct {
	token   string
	user    user.Info
	lapse   time.Time // when to ask again
	expires time.Time // zero if the token does not say
}

// A tokenCache holds only tokens that the cluster has accepted.
type tokenCache struct {
	reviews singleflight.Group

	mu      sync.Mutex // guards entries
	entries map[digest]*tokenEntry
}

// identify returns what is known of the caller's token. If the cluster cannot be
// asked it returns that error, beside the lapsed entry if one is still of use.
func (c *Controller) identify(ctx context.Context, caller *Caller) (*tokenEntry, error) {
	key := digest(sha256.Sum256([]byte(caller.token)))
	known := c.tokens.get(key)
	if known != nil && !known.expires.IsZero() && time.Now().After(known.expires) {
		known = nil
	}
	if known != nil && time.Now().Before(known.lapse) {
		return known, nil
	}

	var err error
	flow, token := caller.Flow(), caller.token
	if known != nil {
		flow = flowOf(known.user) // so that made-up tokens from its address cannot crowd it out
	}
	select {
	case <-ctx.Done():
		err = upstream.Unavailable(ctx.Err())
	case result := <-c.tokens.reviews.DoChan(string(key[:]), func() (any, error) { return c.reviewToken(key, flow, token, known != nil) }):
		if entry, _ := result.Val.(*tokenEntry); entry != nil || apierrors.IsUnauthorized(result.Err) {
			return entry, result.Err
		}
		err = result.Err
	}
	if known != nil && time.Since(known.lapse) > c.options.OutageGrace {
		known = nil
	}
	return known, err
}

func (c *Controller) reviewToken(key digest, flow, token string, known bool) (*tokenEntry, error) {
	denialCounts := !known || c.upstream.Ready()
	asked := time.Now()
	u, err := c.reviews.token(c.ctx, flow, token)
	switch {
	case apierrors.IsUnauthorized(err) && !denialCounts:
		return nil, errDeniedWhileStarting
	case apierrors.IsUnauthorized(err):
		c.tokens.set(key, nil)
		return nil, err
	case err != nil:
		return nil, err
	}
	entry := &tokenEntry{token: token, user: u, lapse: asked.Add(c.options.ReauthorizeAfter), expires: expiryOf(token)}
	c.tokens.set(key, entry)
	return entry, nil
}

// expiryOf returns when a token that the cluster has verified expires, or zero
// if it is not a JWT that says.
func expiryOf(token string) time.Time {
	var claims jwt.RegisteredClaims
	if _, _, err := jwt.NewParser().ParseUnverified(token, &claims); err != nil || claims.ExpiresAt == nil {
		return time.Time{}
	}
	return claims.ExpiresAt.Time
}

func (t *tokenCache) get(key digest) *tokenEntry {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.entries[key]
}

// set stores an entry, or removes it if that is nil.
func (t *tokenCache) set(key digest, entry *tokenEntry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if entry == nil {
		delete(t.entries, key)
		return
	}
	if len(t.entries) >= maxRemembered {
		for other := range t.entries {
			delete(t.entries, other)
			break
		}
	}
	t.entries[key] = entry
}

// sweep forgets the tokens that lapsed before the given time.
func (t *tokenCache) sweep(before time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.entries, func(_ digest, entry *tokenEntry) bool { return entry.lapse.Before(before) })
}
