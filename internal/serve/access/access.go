// Package access decides who a caller is, what it may read, and for how long.
//
// Every decision is the cluster's: tokens go to TokenReview and reads to
// SubjectAccessReview. A permission is kept as a Lease, and one on a whole collection serves
// every narrower request, as wide.go says. No request is refused for an earlier denial.
//
// The main hazard is a permission that outlives the cluster's decision. So a new request
// needs a decision that is a few seconds old at most, unless everything that could reverse
// it is being watched: recency.go has those rules. An open watch keeps its lease until that
// lapses, with age or because RBAC has changed in a way that could take it away.
//
// Not being able to ask is never a denial, but a 429 or 503. While the upstream is away, a
// caller whose lease has lapsed may go on reading the objects that have not changed since.
package access

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/lru"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// Options configure a Controller. Both durations must be set.
type Options struct {
	// ReauthorizeAfter is the age at which a lease lapses.
	ReauthorizeAfter time.Duration
	// OutageGrace is how long a lapsed lease is of use while the cluster cannot be asked.
	OutageGrace time.Duration
	// Patience is as in upstream.WithPatience, for a server that forwards. Zero is for one that does not.
	Patience time.Duration
	// ClientCAFile, if set, replaces the cluster's CA for client certificates.
	ClientCAFile string
	// Presence, if set, says whether an object that a token is bound to still exists.
	Presence func(resource schema.GroupVersionResource, namespace, name string, uid types.UID) feed.Presence
	// IgnoreRBAC and IgnoreAuthorities are for an identity that may not read those,
	// and of which there are too many to keep asking.
	IgnoreRBAC, IgnoreAuthorities bool
}

// A Controller authenticates and authorizes callers. It is safe for concurrent use.
type Controller struct {
	options  Options
	upstream *upstream.Client
	cluster  kubernetes.Interface

	// Reviews outlive the request that started them, as others may have joined.
	ctx  context.Context
	stop context.CancelFunc

	clientCA     *dynamiccertificates.DynamicFileCAContent // nil without ClientCAFile
	certificates atomic.Pointer[certificateTrust]
	reviews      *reviewer
	constrained  impersonationFeature
	rbac         *rbacState
	tokens       *tokenCache
	leases       leaseTable
	index        leaseIndex
	wide         wideQuestions
	revoked      atomic.Int64

	graph      Graph // nil if there is none
	nodeLosses times[reference]
	nodeReads  times[nodeRead] // that the Node authorizer has allowed
	// firstNodeReads has a channel for each nodeRead whose first review is under way, which is then closed.
	firstNodeReads sync.Map
	nodeGrants     wakeup.Signal
}

// New returns a controller that asks the upstream. It must Run before it is used.
func New(ctx context.Context, client *upstream.Client, options Options) (*Controller, error) {
	config := client.Config()
	config.ContentType = runtime.ContentTypeProtobuf
	cluster, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	c := &Controller{
		options:  options,
		upstream: client,
		cluster:  cluster,
		reviews:  newReviewer(client, cluster, options.Patience > 0),
		rbac:     newRBACState(),
		tokens:   newTokenCache(options.ReauthorizeAfter + options.OutageGrace),
		leases:   leaseTable{byKey: map[leaseKey]*sharedLease{}},
		wide:     wideQuestions{known: lru.New(maxRemembered)},

		nodeGrants: wakeup.New(),
	}
	if options.ClientCAFile != "" {
		if c.clientCA, err = dynamiccertificates.NewDynamicCAContentFromFile("client-ca", options.ClientCAFile); err != nil {
			return nil, fmt.Errorf("--client-ca-file: %w", err)
		}
	}
	c.trustCertificates(ctx, nil)
	c.ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	return c, nil
}

// Run follows the cluster's RBAC and certificate authorities until ctx ends. It
// calls started once it has read them, or has been forbidden to.
func (c *Controller) Run(ctx context.Context, started func()) {
	defer c.stop()
	var running sync.WaitGroup
	defer running.Wait()

	if c.clientCA != nil {
		running.Go(func() { c.clientCA.Run(ctx, 1) })
	}
	oneStarted := afterCalls(2, started)
	start := func(follow func(context.Context, func()), ignored bool) {
		if ignored {
			oneStarted()
		} else {
			running.Go(func() { follow(ctx, oneStarted) })
		}
	}
	start(c.followAuthorities, c.options.IgnoreAuthorities)
	start(c.followRBAC, c.options.IgnoreRBAC)

	ticker := time.NewTicker(min(time.Minute, c.options.ReauthorizeAfter))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			c.leases.sweep(now.Add(-c.options.OutageGrace))
			c.rbac.forgetLosses(now.Add(-lossMemory))
			c.nodeLosses.forget(now.Add(-lossMemory))
			c.nodeReads.forget(now.Add(-c.options.ReauthorizeAfter))
		}
	}
}

// afterCalls returns a function that calls then on its nth call.
func afterCalls(n int32, then func()) func() {
	var calls atomic.Int32
	return func() {
		if calls.Add(1) == n {
			then()
		}
	}
}

// Stats describe a controller. The counts run from its start.
type Stats struct {
	Leases                               int
	TokenReviews, AccessReviews, Revoked int64
}

// Stats returns the controller's current figures.
func (c *Controller) Stats() Stats {
	return Stats{
		Leases:        c.leases.len(),
		TokenReviews:  c.reviews.tokens.sent.Load(),
		AccessReviews: c.reviews.accesses.sent.Load(),
		Revoked:       c.revoked.Load(),
	}
}
