package top

import (
	"fmt"
	"math"
	"strings"

	"github.com/kubefan/kubefan/internal/cli"
)

// A window is the room for output, in columns and lines of a terminal.
type window struct{ width, height int }

// unbounded is the window for output that goes to a pipe or a file, where nothing is left out.
var unbounded = window{math.MaxInt32, math.MaxInt32}

const (
	columnGap = 2
	// minNameWidth is how far names are shortened before a column is dropped instead.
	minNameWidth = 24
)

// A table fits itself into a window by shortening names, and by leaving out its last rows and
// columns. Its first column has the names, and the others are in order of importance.
type table struct {
	header []string
	rows   [][]string
	// omitted counts the further rows that the gateway did not send.
	omitted int
	// holdsText is set if the cells are words rather than numbers. The columns are then aligned to
	// the left, and the last one may run past the window, for the caller to shorten.
	holdsText bool
}

// height returns how many lines the whole table takes.
func (t *table) height() int { return 1 + len(t.rows) + min(t.omitted, 1) }

// lines returns the table as escaped text. The window must have room for at least the header.
func (t *table) lines(w window) []string {
	shown := len(t.rows)
	if t.height() > w.height {
		shown = max(w.height-2, 0)
	}
	grid := [][]string{t.header}
	for _, row := range t.rows[:shown] {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cli.Escape(cell)
		}
		grid = append(grid, cells)
	}

	widths := t.columnWidths(grid, w.width)
	var lines []string
	for _, cells := range grid {
		padded := []string{pad(shortenMiddle(cells[0], widths[0]), widths[0], true)}
		for i := 1; i < len(widths); i++ {
			padded = append(padded, pad(cells[i], widths[i], t.holdsText))
		}
		lines = append(lines, strings.TrimRight(strings.Join(padded, strings.Repeat(" ", columnGap)), " "))
	}
	if more := len(t.rows) - shown + t.omitted; more > 0 && len(lines) < w.height {
		lines = append(lines, fmt.Sprintf("%s and %s more", ellipsis, formatCount(more)))
	}
	return lines
}

// columnWidths returns the widths of the columns that there is room for.
func (t *table) columnWidths(grid [][]string, room int) []int {
	widths := make([]int, len(t.header))
	for _, cells := range grid {
		for i, cell := range cells {
			widths[i] = max(widths[i], displayWidth(cell))
		}
	}
	if last := len(widths) - 1; t.holdsText {
		widths[last] = displayWidth(t.header[last])
	}
	left := room
	for i := 1; i < len(widths); i++ {
		if left-columnGap-widths[i] < min(widths[0], minNameWidth) {
			widths = widths[:i]
			break
		}
		left -= columnGap + widths[i]
	}
	widths[0] = min(widths[0], left)
	return widths
}

// divideHeight divides lines among tables evenly, and gives what one has no use for to the others.
func divideHeight(tables []*table, lines int) []int {
	heights := make([]int, len(tables))
	for growing := true; growing; {
		growing = false
		for i, t := range tables {
			if lines > 0 && heights[i] < t.height() {
				heights[i]++
				lines--
				growing = true
			}
		}
	}
	return heights
}
