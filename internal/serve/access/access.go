// Package access decides who a caller is, what it may read, and for how long.
//
// Every decision is the cluster's: tokens go to TokenReview and reads to
// SubjectAccessReview. A permission is kept as a Lease, which lapses with age or
// when RBAC changes in a way that could take it away. A denial is never kept.
//
// Not being able to ask is never a denial. It is a 503, except that a caller who
// had a lease may go on reading the objects that have not changed since that lapsed.
package access

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/kubernetes"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// Options configure a Controller. Both durations must be set.
type Options struct {
	// ReauthorizeAfter is the age at which a lease lapses.
	ReauthorizeAfter time.Duration
	// OutageGrace is how long a lapsed lease is of use while the cluster cannot be asked.
	OutageGrace time.Duration
	// ClientCAFile, if set, replaces the cluster's CA for client certificates.
	ClientCAFile string
	// ConstrainedImpersonation says whether the cluster has that feature.
	ConstrainedImpersonation bool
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
	tokens       tokenCache
	leases       leaseTable
	revoked      atomic.Int64
	nodeLosses   nodeLosses
	nodeGrants   wakeup.Signal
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
		reviews:  newReviewer(client, cluster),
		tokens:   tokenCache{entries: map[digest]*tokenEntry{}},
		leases:   leaseTable{byKey: map[digest]*sharedLease{}},

		nodeLosses: nodeLosses{added: wakeup.New()},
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

	running.Go(func() { c.followNodeLosses(ctx) })
	if c.clientCA != nil {
		running.Go(func() { c.clientCA.Run(ctx, 1) })
	}
	var starting atomic.Int32
	starting.Store(2)
	oneStarted := func() {
		if starting.Add(-1) == 0 {
			started()
		}
	}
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
			useless := now.Add(-c.options.OutageGrace)
			c.leases.sweep(useless)
			c.tokens.sweep(useless)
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
