package top

import (
	"fmt"
	"time"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/kube/status"
)

// minTableHeight has room for a header, one row and the line that says how many more there are.
const minTableHeight = 3

// A report is what top shows: the last status that a gateway gave.
type report struct {
	status *status.Status
	at     time.Time // when status was fetched
	err    error     // why a later fetch failed, if one did
}

// lines returns the report as escaped text that fits in the window.
func (r report) lines(w window) []string {
	lines := r.summary(w)
	tables := []*table{mirrorTable(r.status), callerTable(r.status), unmirroredTable(r.status)}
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
	s := r.status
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
	add("Watches   %s served, %s held upstream", formatCount(s.Served.Watches), formatCount(s.Upstream.Watches))
	add("Requests  %s/s, of them %s/s forwarded; %s/s sent",
		formatRate(s.Served.RequestsPerSecond), formatRate(s.Served.ForwardedPerSecond), formatBytes(s.Served.BytesPerSecond))
	var memory int64
	for _, m := range s.Mirrors {
		memory += m.Bytes()
	}
	add("Memory    %s of %s", formatBytes(float64(memory)), formatBytes(float64(s.MemoryLimitBytes)))
	return lines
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
