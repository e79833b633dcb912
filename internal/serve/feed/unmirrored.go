package feed

import (
	"cmp"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/status"
)

// refusedRetryInterval is how long a resource is forwarded after the
// upstream has refused to let it be mirrored.
const refusedRetryInterval = 10 * time.Second

// A NotMirroredError says that a resource is to be forwarded, and why.
type NotMirroredError struct {
	Kind       status.Reason
	Reason     string
	retryAfter time.Duration
}

func (e *NotMirroredError) Error() string { return "not mirrored: " + e.Reason }

// refusedWith takes the upstream's answer to a request of a feed.
func refusedWith(err error) *NotMirroredError {
	kind := status.Refused
	if apierrors.IsForbidden(err) {
		kind = status.NotPermitted
	}
	return &NotMirroredError{Kind: kind, Reason: err.Error(), retryAfter: refusedRetryInterval}
}

// Mirrorable reports whether a resource is of a kind that can be mirrored. Events
// are not: kube-apiserver keeps no watch cache for them, so it sends no bookmarks.
func Mirrorable(r *catalog.Resource) bool {
	return r.Origin != catalog.Aggregated && !isEvents(r) && r.Supports("get", "list", "watch")
}

func isEvents(r *catalog.Resource) bool { return r.Resource == "events" && r.Origin == catalog.BuiltIn }

// Unmirrored returns each resource that is forwarded or not served, with the reason.
// Whether a mirror is permitted, and fits, is known only once it has been asked for.
func (p *Pool) Unmirrored(refusals []Refusal) []status.Unmirrored {
	all := []status.Unmirrored{}
	for _, r := range refusals {
		all = append(all, status.Unmirrored{Resource: r.Resource, Reason: r.Why.Kind, Served: true, Message: r.Why.Reason})
	}
	for _, r := range p.catalog.Served() {
		if !Mirrorable(r) && r.Supports("list") {
			reason, message := p.whyForwarded(r)
			all = append(all, status.Unmirrored{Resource: r.String(), Reason: reason, Served: true, Message: message})
		}
	}
	for _, absence := range p.catalog.Absences() {
		all = append(all, status.Unmirrored{Resource: absence.Name, Reason: absenceReasons[absence.Cause], Message: absence.Message})
	}

	compare := func(a, b status.Unmirrored) int {
		return cmp.Or(cmp.Compare(slices.Index(status.Reasons, a.Reason), slices.Index(status.Reasons, b.Reason)), strings.Compare(a.Resource, b.Resource))
	}
	slices.SortFunc(all, compare)
	// Both encodings of a resource may have been refused.
	return slices.CompactFunc(all, func(a, b status.Unmirrored) bool { return compare(a, b) == 0 })
}

var absenceReasons = map[catalog.Cause]status.Reason{
	catalog.NotEstablished:  status.NotEstablished,
	catalog.NameConflict:    status.NameConflict,
	catalog.NoServedVersion: status.NoServedVersion,
	catalog.Unavailable:     status.Unavailable,
}

// whyForwarded takes a resource that is not Mirrorable.
func (p *Pool) whyForwarded(r *catalog.Resource) (reason status.Reason, message string) {
	switch {
	case r.Origin == catalog.Aggregated && p.catalog.IsRemote(r):
		return status.Aggregated, "another API server has it"
	case r.Origin == catalog.Aggregated:
		return status.NotPermitted, "the gateway must list and watch customresourcedefinitions and apiservices to learn what it is"
	case isEvents(r):
		return status.Events, "the upstream sends no bookmarks for it"
	default:
		return status.NotWatchable, "it lacks the verb get or watch"
	}
}
