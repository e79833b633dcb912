package top

import (
	"fmt"
	"math"
	"strings"

	"golang.org/x/text/width"

	"github.com/kubefan/kubefan/internal/cli"
)

// A window is a size in cells.
type window struct{ width, height int }

var unbounded = window{math.MaxInt32, math.MaxInt32}

const (
	panelGap = 2
	// minNameWidth is how far names are shortened before a column is dropped instead.
	minNameWidth = 24
	ellipsis     = "…"
)

// A panel is a table that fits itself into the room that it gets. Its first column has
// names, and the others are in order of importance.
type panel struct {
	header []string
	rows   [][]string
	// omitted counts the rows that there are beyond these.
	omitted int
	// prose aligns the columns to the left, and lets the last one be cut.
	prose bool
}

// height returns how many lines the whole panel takes.
func (p *panel) height() int { return 1 + len(p.rows) + min(p.omitted, 1) }

// lines takes a window with room for the header. It escapes the cells.
func (p *panel) lines(w window) []string {
	shown := len(p.rows)
	if p.height() > w.height {
		shown = max(w.height-2, 0)
	}
	table := [][]string{p.header}
	for _, row := range p.rows[:shown] {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cli.Escape(cell)
		}
		table = append(table, cells)
	}

	widths := p.fit(table, w.width)
	var lines []string
	for _, cells := range table {
		padded := []string{pad(elide(cells[0], widths[0]), widths[0], true)}
		for i := 1; i < len(widths); i++ {
			padded = append(padded, pad(cells[i], widths[i], p.prose))
		}
		lines = append(lines, strings.TrimRight(strings.Join(padded, strings.Repeat(" ", panelGap)), " "))
	}
	if more := len(p.rows) - shown + p.omitted; more > 0 && len(lines) < w.height {
		lines = append(lines, fmt.Sprintf("%s and %s more", ellipsis, formatCount(more)))
	}
	return lines
}

// fit returns the widths of the columns that there is room for.
func (p *panel) fit(table [][]string, room int) []int {
	widths := make([]int, len(p.header))
	for _, cells := range table {
		for i, cell := range cells {
			widths[i] = max(widths[i], cellsOf(cell))
		}
	}
	if last := len(widths) - 1; p.prose {
		widths[last] = cellsOf(p.header[last])
	}
	left := room
	for i := 1; i < len(widths); i++ {
		if left-panelGap-widths[i] < min(widths[0], minNameWidth) {
			widths = widths[:i]
			break
		}
		left -= panelGap + widths[i]
	}
	widths[0] = min(widths[0], left)
	return widths
}

// shareHeight divides lines among panels evenly, and gives what one has no use for to the others.
func shareHeight(panels []*panel, lines int) []int {
	heights := make([]int, len(panels))
	for growing := true; growing; {
		growing = false
		for i, p := range panels {
			if lines > 0 && heights[i] < p.height() {
				heights[i]++
				lines--
				growing = true
			}
		}
	}
	return heights
}

func cellsOfRune(r rune) int {
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

func cellsOf(text string) (cells int) {
	for _, r := range text {
		cells += cellsOfRune(r)
	}
	return cells
}

func pad(text string, cells int, left bool) string {
	space := strings.Repeat(" ", max(cells-cellsOf(text), 0))
	if left {
		return text + space
	}
	return space + text
}

// head returns as much of the start of text as fits.
func head(text string, cells int) string {
	for i, r := range text {
		if cells -= cellsOfRune(r); cells < 0 {
			return text[:i]
		}
	}
	return text
}

// cut shortens text at its end.
func cut(text string, cells int) string {
	if cellsOf(text) <= cells {
		return text
	}
	return head(text, cells-1) + ellipsis
}

// elide shortens a name in the middle, since names differ at both ends.
func elide(name string, cells int) string {
	excess := cellsOf(name) - cells
	if excess <= 0 {
		return name
	}
	start := head(name, (cells-1)/2)
	for i, r := range name[len(start):] {
		if excess < 0 {
			return start + ellipsis + name[len(start)+i:]
		}
		excess -= cellsOfRune(r)
	}
	return start + ellipsis
}

// wrap breaks text into lines at its spaces.
func wrap(text string, cells int) (lines []string) {
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && cellsOf(lines[last])+1+cellsOf(word) <= cells {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
