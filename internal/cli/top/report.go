package top

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/kube/status"
)

// minPanelHeight has room for a header, a row and the number of the others.
const minPanelHeight = 3

// A topReport is the last status that a gateway gave.
type topReport struct {
	status *status.Status
	at     time.Time
	err    error // of a later attempt
}

// lines returns the report, escaped and within a window.
func (r topReport) lines(w window) []string {
	lines := r.summary(w)
	panels := []*panel{mirrorPanel(r.status), callerPanel(r.status), unmirroredPanel(r.status)}
	room := w.height - len(lines)
	panels = panels[:min(len(panels), max(room, 0)/(1+minPanelHeight))]
	for i, height := range shareHeight(panels, room-len(panels)) {
		lines = append(append(lines, ""), panels[i].lines(window{w.width, height})...)
	}

	lines = lines[:min(len(lines), w.height)]
	for i, line := range lines {
		lines[i] = cut(line, w.width)
	}
	return lines
}

func (r topReport) summary(w window) (lines []string) {
	s := r.status
	add := func(format string, args ...any) { lines = append(lines, cli.Escape(fmt.Sprintf(format, args...))) }
	warn := func(format string, args ...any) {
		lines = append(lines, wrap(cli.Escape(fmt.Sprintf(format, args...)), w.width)...)
	}

	if r.err != nil {
		warn("STALE for %s, trying again: %v", formatAge(time.Since(r.at).Seconds()), r.err)
	}
	hint := ""
	if w != unbounded {
		hint = " (q quits)"
	}
	add("kubefan %s on %s, up %s%s", s.Build.Version, s.Replica, formatAge(s.UptimeSeconds), hint)
	if s.Upstream.Error != "" {
		warn("UPSTREAM AWAY: %s", s.Upstream.Error)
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

func mirrorPanel(s *status.Status) *panel {
	p := &panel{header: []string{"MIRROR", "OBJECTS", "MEMORY", "PROOF AGE", "WATCHES"}}
	for _, m := range s.Mirrors {
		age := formatAge(m.ProofAgeSeconds)
		switch m.State {
		case status.Filling:
			age = "filling"
		case status.Reconnecting:
			age = "reconnecting, " + age
		}
		p.rows = append(p.rows, []string{
			m.Resource + "/" + m.Encoding, formatCount(m.Objects), formatBytes(float64(m.Bytes())), age, formatCount(m.Watches),
		})
	}
	return p
}

func callerPanel(s *status.Status) *panel {
	p := &panel{header: []string{"CALLER", "WATCHES", "SENT/s", "REQ/s", "FWD/s", "429/s"}, omitted: max(s.ActiveCallers-len(s.Callers), 0)}
	for _, c := range s.Callers {
		p.rows = append(p.rows, []string{
			c.User, formatCount(c.Watches), formatBytes(c.BytesPerSecond),
			formatRate(c.RequestsPerSecond), formatRate(c.ForwardedPerSecond), formatRate(c.LimitedPerSecond),
		})
	}
	return p
}

func unmirroredPanel(s *status.Status) *panel {
	p := &panel{header: []string{"NOT MIRRORED", "REASON", "READS", "DETAIL"}, prose: true}
	for _, u := range s.Unmirrored {
		reads := "not served"
		if u.Served {
			reads = "forwarded"
		}
		p.rows = append(p.rows, []string{u.Resource, string(u.Reason), reads, u.Message})
	}
	return p
}

func formatAge(seconds float64) string {
	return duration.HumanDuration(time.Duration(seconds * float64(time.Second)))
}

// formatCount groups thousands.
func formatCount(n int) string {
	digits := strconv.Itoa(n)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func formatRate(rate float64) string {
	if rate >= 100 {
		return formatCount(int(rate))
	}
	return strings.TrimSuffix(strconv.FormatFloat(rate, 'f', 1, 64), ".0")
}

func formatBytes(size float64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; size >= 1024 && len(units) > 1; units = units[1:] {
		size /= 1024
	}
	if units[0] == "B" {
		size = math.Round(size)
	}
	return formatRate(size) + " " + units[0]
}
