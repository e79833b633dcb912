// Package status is what a gateway says of itself, and kubefan top shows.
package status

import "github.com/kubefan/kubefan/internal/kube/buildinfo"

// Path is the route of a Status. A caller needs get on it as a non-resource URL.
const Path = "/kubefan/status"

// MetricsPath is the route of kubefan's own metrics, on the same terms. /metrics is kube-apiserver's.
const MetricsPath = "/kubefan/metrics"

// SourceHeader says whether an answer came from a mirror or from the upstream.
const (
	SourceHeader   = "X-Kubefan-Source"
	SourceMirror   = "mirror"
	SourceUpstream = "upstream"
)

// A Status describes one replica at one moment.
type Status struct {
	// Replica is the host name, which in a cluster is the pod's.
	Replica       string         `json:"replica"`
	Build         buildinfo.Info `json:"build"`
	UptimeSeconds float64        `json:"uptimeSeconds"`

	Upstream Upstream `json:"upstream"`
	// Served is the traffic of all callers.
	Served           Traffic `json:"served"`
	MemoryLimitBytes int64   `json:"memoryLimitBytes"`

	// Mirrors has the largest first.
	Mirrors []Mirror `json:"mirrors"`
	// Callers has the heaviest of the ActiveCallers, and those first.
	Callers       []Caller `json:"callers"`
	ActiveCallers int      `json:"activeCallers"`
	// Unmirrored has those first that somebody may have to act on.
	Unmirrored []Unmirrored `json:"unmirrored"`
}

// Upstream describes the gateway's side of kube-apiserver.
type Upstream struct {
	// Watches counts those of mirrors, the forwarded ones and the gateway's own.
	Watches int `json:"watches"`
	// Error is why the gateway's last request got no answer, or is empty.
	Error string `json:"error,omitempty"`
}

// Traffic has the watches that are open, and rates over the last 10 to 20 seconds.
type Traffic struct {
	Watches            int     `json:"watches"`
	RequestsPerSecond  float64 `json:"requestsPerSecond"`
	ForwardedPerSecond float64 `json:"forwardedPerSecond"`
	LimitedPerSecond   float64 `json:"limitedPerSecond"`
	BytesPerSecond     float64 `json:"bytesPerSecond"`
}

// A Caller is a user. All pods of a service account are one.
type Caller struct {
	User    string `json:"user"`
	Traffic `json:",inline"`
}

// A Mirror is one resource in one encoding.
type Mirror struct {
	Resource string      `json:"resource"`
	Encoding string      `json:"encoding"`
	State    MirrorState `json:"state"`

	Objects      int   `json:"objects"`
	ObjectBytes  int64 `json:"objectBytes"`
	JournalBytes int64 `json:"journalBytes"`
	Watches      int   `json:"watches"`
	// ProofAgeSeconds is the time since the upstream last showed how far the mirror is
	// complete: by its fill, an event, a bookmark or a barrier. It is 0 while Filling.
	ProofAgeSeconds float64 `json:"proofAgeSeconds"`
}

// Bytes estimates the mirror's memory.
func (m Mirror) Bytes() int64 { return m.ObjectBytes + m.JournalBytes }

// A MirrorState says whether a mirror is being kept current.
type MirrorState string

// The states of a mirror.
const (
	Filling      MirrorState = "Filling"
	Following    MirrorState = "Following"
	Reconnecting MirrorState = "Reconnecting"
)

// An Unmirrored resource is one that the gateway cannot answer from memory.
type Unmirrored struct {
	Resource string `json:"resource"`
	Reason   Reason `json:"reason"`
	// Served is set if the upstream serves it, so that reads of it are forwarded.
	Served  bool   `json:"served"`
	Message string `json:"message"`
}

// A Reason says why a resource has no mirror.
type Reason string

// Why a resource is forwarded.
const (
	TooLarge     Reason = "TooLarge"
	NotPermitted Reason = "NotPermitted"
	Refused      Reason = "Refused"
	Aggregated   Reason = "Aggregated"
	Events       Reason = "Events"
	NotWatchable Reason = "NotWatchable"
)

// Why a resource is not served.
const (
	NameConflict    Reason = "NameConflict"
	NotEstablished  Reason = "NotEstablished"
	NoServedVersion Reason = "NoServedVersion"
	Unavailable     Reason = "Unavailable"
)

// Reasons has them all, those first that somebody may have to act on.
var Reasons = []Reason{TooLarge, Refused, NotPermitted, NameConflict, NotEstablished, Unavailable, NoServedVersion, Aggregated, Events, NotWatchable}
