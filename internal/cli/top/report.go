package top

import (
	"fmt"
	"time"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/kube/status"
)

// minTableHeight has room for a header, one row and the line that says how many more there are.
const minTableHeight = 3

// A report is what top shows: the last overview that it fetched.
type report struct {
	*overview
	at  time.Time // when that was
	err error     // why a later fetch failed, if one did
}

// lines returns the report as escaped text that fits in the window.
func (r report) lines(w window) []string {
	lines := r.summary(w)
	var tables []*table
	if len(r.Replicas) > 0 {
		tables = append(tables, replicaTable(r.Replicas))
	}
	if len(r.Bypassing) > 0 {
		tables = append(tables, bypassingTable(r.Bypassing))
	}
	tables = append(tables, mirrorTable(&r.Status), callerTable(&r.Status), unmirroredTable(&r.Status))
	room := w.height - len(lines)
	// Leave out the last tables if there is no room. Each also takes a blank line above it.
	tables = tables[:min(len(tables), max(room, 0)/(1+minTableHeight))]
	for i, height := range divideHeight(tables, room-len(tables)) {
		lines = append(append(lines, ""), tables[i].lines(window{w.width, height})...)
	}

	lines = lines[:min(len(lines), w.height)]
	for i, line := range lines {
		lines[i] = shortenEnd(line, w.width)
	}
	return lines
}

// summary returns the lines above the tables.
func (r report) summary(w window) (lines []string) {
	s := &r.Status
	add := func(format string, args ...any) { lines = append(lines, cli.Escape(fmt.Sprintf(format, args...))) }
	addWrapped := func(format string, args ...any) {
		lines = append(lines, wrap(cli.Escape(fmt.Sprintf(format, args...)), w.width)...)
	}

	if r.err != nil {
		addWrapped("STALE for %s, trying again: %v", formatAge(time.Since(r.at).Seconds()), r.err)
	}
	hint := ""
	if w != unbounded {
		hint = " (q quits)"
	}
	add("kubefan %s on %s, up %s%s", s.Build.Version, s.Replica, formatAge(s.UptimeSeconds), hint)
	if s.Upstream.Error != "" {
		addWrapped("UPSTREAM AWAY: %s", s.Upstream.Error)
	}
	for _, replica := range r.Replicas {
		if replica.Status == nil {
			addWrapped("NOT COUNTED: %s: %s", replica.Name, replica.Error)
		}
	}
	if r.BypassingError != "" {
		addWrapped("LABELLED PODS NOT CHECKED: %s", r.BypassingError)
	}
	add("Watches   %s served, %s held upstream", formatCount(s.Served.Watches), formatCount(s.Upstream.Watches))
	add("Requests  %s/s, of them %s/s forwarded; %s/s sent",
		formatRate(s.Served.RequestsPerSecond), formatRate(s.Served.ForwardedPerSecond), formatBytes(s.Served.BytesPerSecond))
	add("Memory    %s of %s", formatMemory(s), formatBytes(float64(s.MemoryLimitBytes)))
	return lines
}

func formatMemory(s *status.Status) string {
	var memory int64
	for _, m := range s.Mirrors {
		memory += m.Bytes()
	}
	return formatBytes(float64(memory))
}

func replicaTable(replicas []replica) *table {
	t := &table{header: []string{"REPLICA", "WATCHES", "REQ/s", "MEMORY", "UP", "VERSION"}}
	for _, r := range replicas {
		if s := r.Status; s != nil {
			t.rows = append(t.rows, []string{
				r.Name, formatCount(s.Served.Watches), formatRate(s.Served.RequestsPerSecond), formatMemory(s), formatAge(s.UptimeSeconds), s.Build.Version,
			})
		}
	}
	return t
}

func bypassingTable(pods []bypassingPod) *table {
	t := &table{header: []string{"LABELLED POD", "WHY IT BYPASSES THE GATEWAY"}, holdsText: true}
	for _, p := range pods {
		t.rows = append(t.rows, []string{p.Namespace + "/" + p.Name, p.Reason})
	}
	return t
}

func mirrorTable(s *status.Status) *table {
	t := &table{header: []string{"MIRROR", "OBJECTS", "MEMORY", "PROOF AGE", "WATCHES"}}
	for _, m := range s.Mirrors {
		age := formatAge(m.ProofAgeSeconds)
		switch m.State {
		case status.Filling:
			age = "filling"
		case status.Reconnecting:
			age = "reconnecting, " + age
		}
		t.rows = append(t.rows, []string{
			m.Resource + "/" + m.Encoding, formatCount(m.Objects), formatBytes(float64(m.Bytes())), age, formatCount(m.Watches),
		})
	}
	return t
}

func callerTable(s *status.Status) *table {
	t := &table{header: []string{"CALLER", "WATCHES", "SENT/s", "REQ/s", "FWD/s", "429/s"}, omitted: max(s.ActiveCallers-len(s.Callers), 0)}
	for _, c := range s.Callers {
		t.rows = append(t.rows, []string{
			c.User, formatCount(c.Watches), formatBytes(c.BytesPerSecond),
			formatRate(c.RequestsPerSecond), formatRate(c.ForwardedPerSecond), formatRate(c.LimitedPerSecond),
		})
	}
	return t
}

func unmirroredTable(s *status.Status) *table {
	t := &table{header: []string{"NOT MIRRORED", "REASON", "READS", "DETAIL"}, holdsText: true}
	for _, u := range s.Unmirrored {
		reads := "not served"
		if u.Served {
			reads = "forwarded"
		}
		t.rows = append(t.rows, []string{u.Resource, string(u.Reason), reads, u.Message})
	}
	return t
}
