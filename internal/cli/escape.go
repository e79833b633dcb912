package cli

import (
	"strconv"
	"strings"
	"unicode"
)

// IsControl reports whether a terminal would act on r rather than show it. That covers C0, DEL,
// C1, the bidirectional controls, and Unicode's line and paragraph separators.
func IsControl(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Escape makes text safe for a terminal. It writes each control character as in a Go string,
// such as \x1b or \n, and replaces invalid UTF-8.
func Escape(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if IsControl(r) {
			escaped.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}
