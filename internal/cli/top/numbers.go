package top

import (
	"math"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
)

func formatAge(seconds float64) string {
	return duration.HumanDuration(time.Duration(seconds * float64(time.Second)))
}

// formatCount puts commas between thousands, as in 150,000.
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
