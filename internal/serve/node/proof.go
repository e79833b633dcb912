package node

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// A copy is proven fresh by comparison. The upstream is asked for the names and
// resourceVersions of the node's objects, consistently, and the copy must come to match them.
// That shows a state, not a history: an object may have come and gone unseen. So a proof
// does not move a mirror's RV.

const (
	// proofTimeout leaves a gateway time for a proof of its own.
	proofTimeout = 7 * time.Second
	// catchUpWait is how long a copy that differs is given before the upstream is asked again.
	// The difference may be a change that came after the comparison.
	catchUpWait = 250 * time.Millisecond
)

// errCutOff says that the upstream could not be asked for a proof.
var errCutOff = errors.New("the node is cut off from its upstream")

// A proof is a state of a copy that reflects every write up to the revision rv.
type proof struct {
	state    *copyState
	position uint64 // in state.Mirror
	rv       uint64
}

// A comparison is what the upstream had at the revision rv.
type comparison struct {
	rv       uint64
	versions map[string]uint64 // by key
}

// prove returns a state that reflects the writes which had finished at the given time. Readers
// share their proofs. It fails with errCutOff, feed.ErrUnproven or a status.
func (c *localCopy) prove(ctx context.Context, arrived time.Time) (proof, error) {
	return c.proofs.do(ctx, arrived, func() (proof, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), proofTimeout)
		defer cancel()
		for reached := false; ; reached = true {
			asked := time.Now()
			want, err := c.compare(ctx)
			switch {
			case err != nil && reached:
				return proof{}, feed.ErrUnproven
			case upstream.IsOutage(err) || err != nil && !c.client.Ready():
				c.client.Observe(err)
				return proof{}, errCutOff
			case err != nil:
				return proof{}, upstream.Unavailable(err)
			}
			c.upstreamIsBack.Raise()
			if p, ok := c.awaitMatch(ctx, want); ok {
				c.confirmed.Store(&asked)
				return p, nil
			}
		}
	})
}

// compare takes the initial state of a watch rather than a list, since a node needs no other verb.
func (c *localCopy) compare(ctx context.Context) (comparison, error) {
	if err := c.client.Away(); err != nil {
		return comparison{}, err
	}
	metadata := c.selection
	metadata.Format, metadata.Schema = upstream.MetadataFormat(c.selection.Format.Encoding), selector.MetadataOnly
	s, err := c.client.Watch(ctx, metadata, 0, 0)
	if err != nil {
		return comparison{}, err
	}
	defer s.Close()
	for versions := map[string]uint64{}; ; {
		switch event, o, err := s.Next(); {
		case err != nil:
			return comparison{}, err
		case event.EndsInitialEvents():
			return comparison{o.RV, versions}, nil
		case event.Type == watch.Added:
			versions[o.Key] = o.RV
		}
	}
}

// awaitMatch waits a moment for the copy to be at least as new as a comparison.
func (c *localCopy) awaitMatch(ctx context.Context, want comparison) (proof, bool) {
	for timeout := time.After(catchUpWait); ; {
		if p, ok := c.match(want); ok {
			return p, true
		}
		select {
		case <-c.changed:
		case <-timeout:
			return proof{}, false
		case <-ctx.Done():
			return proof{}, false
		}
	}
}

func (c *localCopy) match(want comparison) (proof, bool) {
	// After a fault the copy may be of another history, in which a greater number means nothing.
	following, state := c.following.Load(), c.state.Load()
	if state.Mirror == nil {
		return proof{}, false
	}
	snapshot, err := state.Mirror.Snapshot(selector.Everything, state.position())
	if err != nil {
		return proof{}, false
	}
	p := proof{state: state, position: snapshot.RV, rv: want.rv}
	if following && !c.referenced && snapshot.RV >= want.rv {
		p.rv = snapshot.RV
		return p, true
	}

	found := 0
	for _, o := range snapshot.List("", 0) {
		if c.referenced { // its RV is a position
			if o, err = c.selection.Format.Encoding.Parse(o.Raw, selector.MetadataOnly); err != nil {
				return proof{}, false
			}
		}
		rv, wanted := want.versions[o.Key]
		if o.RV != rv && (!following || o.RV <= want.rv) {
			return proof{}, false
		}
		if wanted {
			found++
		}
	}
	return p, found == len(want.versions)
}
