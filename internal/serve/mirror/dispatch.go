package mirror

import (
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A bucket holds the subscriptions whose matches are all in one namespace and
// carry one term. The zero namespace or term stands for any.
type bucket struct {
	namespace string
	term      selector.Term
}

// subscribers finds the subscriptions that a change concerns without looking at
// the rest. Mirror.mu guards it.
type subscribers struct {
	buckets map[bucket]map[*Subscription]struct{}
	count   int
}

// add registers s under the least crowded of its indexes, so that watches on
// app=web,shard=N spread out by shard.
func (d *subscribers) add(s *Subscription, indexes [][]selector.Term) {
	namespace := s.selector.Namespace()
	s.terms = cheapest(indexes, func(term selector.Term) int { return len(d.buckets[bucket{namespace, term}]) })
	if s.terms == nil {
		s.terms = []selector.Term{{}}
	}
	for _, term := range s.terms {
		b := bucket{namespace, term}
		if d.buckets[b] == nil {
			d.buckets[b] = map[*Subscription]struct{}{}
		}
		d.buckets[b][s] = struct{}{}
	}
	d.count++
}

func (d *subscribers) remove(s *Subscription) {
	if s.terms == nil {
		return
	}
	for _, term := range s.terms {
		b := bucket{s.selector.Namespace(), term}
		if delete(d.buckets[b], s); len(d.buckets[b]) == 0 {
			delete(d.buckets, b)
		}
	}
	s.terms = nil
	d.count--
}

// all returns every subscription, some of them more than once.
func (d *subscribers) all() []*Subscription {
	all := make([]*Subscription, 0, d.count)
	for _, members := range d.buckets {
		for s := range members {
			all = append(all, s)
		}
	}
	return all
}

// dispatch puts the idle subscriptions that match c behind it, and returns them.
func (d *subscribers) dispatch(schema *selector.Schema, c *change) []*Subscription {
	var woken []*Subscription
	visit := func(b bucket, o *wire.Object) {
		for s := range d.buckets[b] {
			skips := s.cursor >= c.rv
			if s.behind || skips && !s.doubted || !s.selector.Matches(&o.Attributes) {
				continue
			}
			if s.behind, s.cursor = true, c.rv-1; skips {
				s.cursor = 0 // which is before every journal
			}
			woken = append(woken, s)
		}
	}
	visitTerm := func(term selector.Term, o *wire.Object) {
		visit(bucket{"", term}, o)
		if o.Namespace != "" {
			visit(bucket{o.Namespace, term}, o)
		}
	}
	for _, o := range [...]*wire.Object{c.after, c.before} {
		if o == nil {
			continue
		}
		visitTerm(selector.Term{}, o)
		for term := range schema.Terms(&o.Attributes) {
			visitTerm(term, o)
		}
	}
	return woken
}
