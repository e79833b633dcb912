package top

import (
	"strings"

	"golang.org/x/text/width"
)

const ellipsis = "…"

func runeWidth(r rune) int {
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

// displayWidth returns how many columns of a terminal the text takes. A CJK character takes two.
func displayWidth(text string) (columns int) {
	for _, r := range text {
		columns += runeWidth(r)
	}
	return columns
}

func pad(text string, columns int, alignLeft bool) string {
	space := strings.Repeat(" ", max(columns-displayWidth(text), 0))
	if alignLeft {
		return text + space
	}
	return space + text
}

// prefixThatFits returns as much of the start of text as fits.
func prefixThatFits(text string, columns int) string {
	for i, r := range text {
		if columns -= runeWidth(r); columns < 0 {
			return text[:i]
		}
	}
	return text
}

// shortenEnd replaces the end of text that does not fit with an ellipsis.
func shortenEnd(text string, columns int) string {
	if displayWidth(text) <= columns {
		return text
	}
	return prefixThatFits(text, columns-1) + ellipsis
}

// shortenMiddle shortens a name in the middle, since names differ at both ends.
func shortenMiddle(name string, columns int) string {
	excess := displayWidth(name) - columns
	if excess <= 0 {
		return name
	}
	start := prefixThatFits(name, (columns-1)/2)
	for i, r := range name[len(start):] {
		if excess < 0 {
			return start + ellipsis + name[len(start)+i:]
		}
		excess -= runeWidth(r)
	}
	return start + ellipsis
}

// wrap breaks text into lines at its spaces.
func wrap(text string, columns int) (lines []string) {
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && displayWidth(lines[last])+1+displayWidth(word) <= columns {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
