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

const (
	// refusedFor is how long a token that the cluster has refused gets 401 with no review.
	refusedFor = 5 * time.Second
	// unreviewableFor is how long a token that only the upstream knows is forwarded with no review.
	unreviewableFor = time.Minute
	// refusedByUpstreamFor is how long a token that the upstream has refused too is not tried on it again.
	refusedByUpstreamFor = time.Minute
	// refusedFlow is that of all tokens that were refused before, so that they hold up no new one.
	refusedFlow = "refused tokens"
)

var errUnreviewable = apierrors.NewServiceUnavailable("the upstream accepts this token, but a TokenReview does not, so kubefan can only forward its requests")

// A refusal is the outcome for a token that a TokenReview has not accepted.
type refusal struct {
	err   error // errUnauthorized or errUnreviewable
	until time.Time
	// upstreamRefused is when the token was last tried on the upstream and got 401, or zero.
	upstreamRefused time.Time
}

// A tokenCache holds what the cluster has said of tokens. Anybody can make one up, so those
// that it has refused are kept apart, where they cannot push out the others.
type tokenCache struct {
	reviews  singleflight.Group // so only one goroutine at a time writes the entry of a token
	entries  *lru.Cache         // from a digest to a *tokenEntry
	refusals *lru.Cache         // from a digest to a refusal
	keepFor  time.Duration
}

func newTokenCache(keepFor time.Duration) *tokenCache {
	evicted := func(_ lru.Key, entry any) { entry.(*tokenEntry).forget.Stop() }
	return &tokenCache{entries: lru.NewWithEvictionFunc(maxRemembered, evicted), refusals: lru.New(maxRemembered), keepFor: keepFor}
}

func (t *tokenCache) get(key digest) *tokenEntry {
	found, _ := t.entries.Get(key)
	entry, _ := found.(*tokenEntry)
	return entry
}

func (t *tokenCache) refusalOf(key digest) refusal {
	found, _ := t.refusals.Get(key)
	earlier, _ := found.(refusal)
	return earlier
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
	cached := c.tokens.get(key)
	known := cached
	if known != nil && !known.expires.IsZero() && now.After(known.expires) {
		known = nil
	}
	flow := caller.addressFlow()
	if known != nil {
		if now.Sub(known.asked) < c.options.ReauthorizeAfter && c.isRecent(known.asked, now, func() standing { return c.standingOfToken(known) }) {
			return known, nil
		}
		flow = flowOf(known.user) // so that made-up tokens from its address cannot crowd it out
	} else if earlier := c.tokens.refusalOf(key); now.Before(earlier.until) {
		return nil, earlier.err
	} else if earlier.err != nil {
		flow = refusedFlow
	}

	token := caller.token
	reviewed := c.tokens.reviews.DoChan(string(key[:]), func() (any, error) {
		if latest := c.tokens.get(key); latest != nil && latest != cached {
			return latest, nil // a review has ended since
		}
		return c.reviewToken(key, flow, token, known != nil)
	})
	switch result, err := upstream.Await(ctx, reviewed, c.reviews.progress.StalledFor); {
	case err != nil:
		return nil, err
	case isAway(result.Err):
		return known, result.Err
	default:
		return result.Val.(*tokenEntry), result.Err
	}
}

func (c *Controller) reviewToken(key digest, flow, token string, known bool) (*tokenEntry, error) {
	asked := time.Now()
	denialCounts := c.checkReadyIf(known)
	u, err := c.reviews.token(c.ctx, flow, token)
	claims := claimsOf(token)
	switch {
	case apierrors.IsUnauthorized(err) && !denialCounts():
		return nil, errDeniedWhileStarting
	case apierrors.IsUnauthorized(err):
		c.tokens.entries.Remove(key)
		isClusters := known || claims.Kubernetes.ServiceAccount != nil
		return nil, c.refuseToken(key, flow, token, isClusters)
	case err != nil:
		return nil, err
	}
	c.tokens.refusals.Remove(key)
	entry := &tokenEntry{token: token, user: u, asked: asked, expires: claims.expiry(), boundTo: claims.boundObjects(u)}
	c.tokens.set(key, entry)
	c.standingOfToken(entry) // so that its objects are being watched by the time that matters
	return entry, nil
}

// refuseToken remembers and returns the outcome for a token that a TokenReview has refused.
// Unless it is known to be the cluster's to judge, the upstream is asked too.
func (c *Controller) refuseToken(key digest, flow, token string, isClusters bool) error {
	outcome := refusal{err: errUnauthorized, until: time.Now().Add(refusedFor), upstreamRefused: c.tokens.refusalOf(key).upstreamRefused}
	if !isClusters && time.Since(outcome.upstreamRefused) >= refusedByUpstreamFor {
		switch accepted, err := c.reviews.accepts(c.ctx, flow, token); {
		case err != nil:
			return err
		case accepted:
			outcome = refusal{err: errUnreviewable, until: time.Now().Add(unreviewableFor)}
		default:
			outcome.upstreamRefused = time.Now()
		}
	}
	c.tokens.refusals.Add(key, outcome)
	return outcome.err
}

// checkReadyIf is called before a review, and its result afterwards, to tell whether a denial
// counts. A first request may get whatever the upstream would have answered, but a server that is
// still starting must not take away what was granted before.
func (c *Controller) checkReadyIf(grantedBefore bool) (denialCounts func() bool) {
	if !grantedBefore {
		return func() bool { return true }
	}
	return c.upstream.CheckReady()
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
