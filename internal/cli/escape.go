package cli

import (
	"strconv"
	"strings"
	"unicode"
)

// IsControl reports whether a terminal would act on r rather than show it: C0, DEL
// and C1, what reorders text, and Unicode's own line breaks. All fit in \uXXXX.
func IsControl(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Escape writes controls as Go does, and replaces invalid UTF-8.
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
