package robustness

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/watch"
)

// coverage counts the kinds of read that a run must have made for its passing to mean
// anything. Most count only if a mirror answered them, since otherwise a gateway that
// forwarded everything would pass.
type coverage map[string]int

func coverageOf(reads []*read) coverage {
	c := coverage{}
	for _, r := range reads {
		state, live := r.split()
		if r.code == http.StatusGone {
			c["410"]++
		}
		if r.source == fromUpstream && len(state.objects)+len(live) > 0 {
			c["forwarded answer"]++
		}
		if r.resource == gadgets && (state.rv != 0 && len(state.objects) > 0 || len(live) > 0) {
			c["forwarded "+r.mode.name]++
		}
		if r.source != fromMirror {
			continue
		}
		if state.rv != 0 && len(state.objects) > 0 || !r.mode.state && len(live) > 0 {
			c[r.mode.name]++
		}
		for _, e := range live {
			c[string(e.kind)]++
			if e.kind != watch.Bookmark {
				c[r.resource.Resource+" in "+r.form.String()]++
				c[string(r.transport)]++
				c[string(r.caller)]++
			}
		}
	}
	return c
}

// gaps returns an error that names what has not been seen.
func (c coverage) gaps() error {
	wanted := []string{"410", "forwarded answer", nextPage.name}
	for _, kind := range []watch.EventType{watch.Added, watch.Modified, watch.Deleted, watch.Bookmark} {
		wanted = append(wanted, string(kind))
	}
	for _, m := range slices.Concat(openingModes, laterModes) {
		wanted = append(wanted, m.name)
	}
	for _, m := range []mode{consistentList, consistentStream, consistentWatch, resume} {
		wanted = append(wanted, "forwarded "+m.name)
	}
	for _, r := range mirrored {
		for _, f := range formsOf(r) {
			wanted = append(wanted, r.Resource+" in "+f.String())
		}
	}
	for _, t := range transports {
		wanted = append(wanted, string(t))
	}
	for _, caller := range callers {
		wanted = append(wanted, string(caller))
	}
	if missing := without(wanted, slices.Collect(maps.Keys(c))); len(missing) > 0 {
		return fmt.Errorf("the run proves too little, having seen none of %q", missing)
	}
	return nil
}
