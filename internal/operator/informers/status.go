package informers

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Status describes one informer, which is running or waits for its kind to be served.
type Status struct {
	Kind    schema.GroupVersionKind
	Form    Form
	Filter  string
	Objects int
	// Users names the selections that it serves or is about to serve, sorted.
	Users  []string
	Synced bool
	// Err says why the informer is not being kept current, or is nil.
	Err error
}

// Status describes the informers, ordered by kind.
func (p *Pool) Status() []Status {
	p.mu.RLock()
	defer p.mu.RUnlock()
	var all []Status
	for _, k := range p.kinds {
		all = append(all, k.status()...)
	}
	slices.SortFunc(all, func(a, b Status) int {
		return cmp.Or(cmp.Compare(a.Kind.String(), b.Kind.String()), cmp.Compare(a.Form, b.Form), cmp.Compare(a.Filter, b.Filter))
	})
	return all
}

func (k *kind) status() []Status {
	k.mu.RLock()
	defer k.mu.RUnlock()
	if k.resource.Load() == nil {
		return k.waitingStatus()
	}
	users := map[*informer][]string{}
	for s := range k.selections {
		for _, sub := range s.subscriptions {
			users[sub.source] = append(users[sub.source], s.user)
			users[sub.target] = append(users[sub.target], s.user)
		}
	}
	var all []Status
	for i, names := range users {
		slices.Sort(names)
		all = append(all, Status{
			Kind:    k.gvk,
			Form:    i.term.form,
			Filter:  i.term.Filter.String(),
			Objects: i.objects.count(""),
			Users:   slices.Compact(names),
			Synced:  i.synced,
			Err:     cmp.Or(i.refusal(), i.err, i.watchErr),
		})
	}
	return all
}

// waitingStatus describes the terms of a kind that is not served, as if the kind were namespaced.
func (k *kind) waitingStatus() (all []Status) {
	for s := range k.selections {
		if s.terms == nil {
			continue
		}
		for _, term := range s.terms.Namespaced {
			filter := term.Filter.String()
			at := slices.IndexFunc(all, func(other Status) bool { return other.Form == s.form && other.Filter == filter })
			if at < 0 {
				at, all = len(all), append(all, Status{Kind: k.gvk, Form: s.form, Filter: filter, Err: k.notServed()})
			}
			if n, found := slices.BinarySearch(all[at].Users, s.user); !found {
				all[at].Users = slices.Insert(all[at].Users, n, s.user)
			}
		}
	}
	return all
}
