package top

import (
	"cmp"
	"slices"

	"github.com/kubefan/kubefan/internal/kube/status"
)

// An overview is all that top knows at one moment, and what -o prints.
type overview struct {
	// Status is that of one gateway, or the sum over the replicas of an install.
	status.Status `json:",inline"`

	// The rest is set only for an install that was found through its cluster.
	Replicas []replica `json:"replicas,omitempty"`
	// Bypassing has the labelled pods that do not use the gateway, and BypassingError why that is not known.
	Bypassing      []bypassingPod `json:"bypassing,omitempty"`
	BypassingError string         `json:"bypassingError,omitempty"`
}

// A replica is a pod of the gateway, with its status or else an error.
type replica struct {
	Name   string         `json:"name"`
	Status *status.Status `json:"status,omitempty"`
	Error  string         `json:"error,omitempty"`
}

// sum adds up the replicas that answered. Each has its own copy of a mirror, so that is as large
// and as stale as the largest and stalest copy, and takes the memory of them all.
func sum(replicas []replica) (total status.Status) {
	var unlisted int
	for _, r := range replicas {
		s := r.Status
		if s == nil {
			continue
		}
		if s.UptimeSeconds >= total.UptimeSeconds {
			total.Build, total.UptimeSeconds = s.Build, s.UptimeSeconds
		}
		total.Upstream.Watches += s.Upstream.Watches
		total.Upstream.Error = cmp.Or(total.Upstream.Error, s.Upstream.Error)
		total.MemoryLimitBytes += s.MemoryLimitBytes
		addTraffic(&total.Served, s.Served)
		unlisted = max(unlisted, s.ActiveCallers-len(s.Callers))

		total.Mirrors = merge(total.Mirrors, s.Mirrors, func(m status.Mirror) string { return m.Resource + "/" + m.Encoding }, addMirror)
		total.Callers = merge(total.Callers, s.Callers, func(c status.Caller) string { return c.User },
			func(to *status.Caller, c status.Caller) { addTraffic(&to.Traffic, c.Traffic) })
		total.Unmirrored = merge(total.Unmirrored, s.Unmirrored, func(u status.Unmirrored) string { return u.Resource },
			func(*status.Unmirrored, status.Unmirrored) {})
	}
	total.ActiveCallers = len(total.Callers) + unlisted // at least: replicas do not say whom they left out
	slices.SortStableFunc(total.Mirrors, func(a, b status.Mirror) int { return cmp.Compare(b.Bytes(), a.Bytes()) })
	slices.SortStableFunc(total.Callers, func(a, b status.Caller) int {
		return cmp.Or(cmp.Compare(b.Watches, a.Watches), cmp.Compare(b.RequestsPerSecond, a.RequestsPerSecond))
	})
	slices.SortStableFunc(total.Unmirrored, func(a, b status.Unmirrored) int {
		return cmp.Compare(slices.Index(status.Reasons, a.Reason), slices.Index(status.Reasons, b.Reason))
	})
	return total
}

// merge adds each of more to the row of all that has its key, or else appends it.
func merge[T any](all, more []T, key func(T) string, add func(*T, T)) []T {
	for _, row := range more {
		if i := slices.IndexFunc(all, func(other T) bool { return key(other) == key(row) }); i >= 0 {
			add(&all[i], row)
		} else {
			all = append(all, row)
		}
	}
	return all
}

func addTraffic(to *status.Traffic, t status.Traffic) {
	to.Watches += t.Watches
	to.RequestsPerSecond += t.RequestsPerSecond
	to.ForwardedPerSecond += t.ForwardedPerSecond
	to.LimitedPerSecond += t.LimitedPerSecond
	to.BytesPerSecond += t.BytesPerSecond
}

func addMirror(to *status.Mirror, m status.Mirror) {
	to.Objects, to.ProofAgeSeconds = max(to.Objects, m.Objects), max(to.ProofAgeSeconds, m.ProofAgeSeconds)
	to.ObjectBytes += m.ObjectBytes
	to.JournalBytes += m.JournalBytes
	to.Watches += m.Watches
	if to.State == status.Following {
		to.State = m.State
	}
}
