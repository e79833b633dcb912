package main

import (
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
	"time"
)

// A figure is a measured value. The zero figure is one that was not measured.
type figure struct {
	value float64 // in seconds, bytes or items
	text  string
}

func duration(d time.Duration) figure {
	switch {
	case d.Abs() < time.Millisecond:
		return figure{d.Seconds(), digits(d.Seconds()*1e6) + " µs"}
	case d.Abs() < time.Second:
		return figure{d.Seconds(), digits(d.Seconds()*1e3) + " ms"}
	default:
		return figure{d.Seconds(), digits(d.Seconds()) + " s"}
	}
}

func size(bytes float64) figure {
	if math.Abs(bytes) < 1<<20 {
		return figure{bytes, digits(bytes/(1<<10)) + " KiB"}
	}
	return figure{bytes, digits(bytes/(1<<20)) + " MiB"}
}

func count(n float64) figure { return figure{n, fmt.Sprintf("%.0f", n)} }

// digits formats v to about three significant digits, without an exponent.
func digits(v float64) string {
	if math.Abs(v) >= 100 {
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}

func (f figure) String() string {
	if f.text == "" {
		return "-"
	}
	return f.text
}

// A target bounds the number by which a row is judged. The zero target is none.
type target struct {
	relation string
	bound    float64
}

func atLeast(bound float64) target { return target{">=", bound} }
func atMost(bound float64) target  { return target{"<=", bound} }

func (t target) metBy(v float64) bool {
	if t.relation == ">=" {
		return v >= t.bound
	}
	return v <= t.bound
}

// A row is one line of the table.
type row struct {
	work                   string
	direct, gateway, floor figure
	ratio                  figure
	target, verdict        string
}

// versus makes a row that is judged by how many times less the gateway needs.
func versus(work string, direct, gateway, floor figure, t target) row {
	r := row{work: work, direct: direct, gateway: gateway, floor: floor}
	return r.withRatio(direct.value, gateway.value, t)
}

// relative makes a row that is judged by the gateway's figure as a multiple of base.
func relative(work string, gateway, base figure, t target) row {
	return row{work: work, gateway: gateway}.withRatio(gateway.value, base.value, t)
}

// absolute makes a row that is judged by the gateway's figure, in the given unit.
func absolute(work string, direct, gateway figure, t target, unit string) row {
	return row{work: work, direct: direct, gateway: gateway}.judged(gateway.value, t, unit)
}

func (r row) withRatio(numerator, denominator float64, t target) row {
	// A cost of zero or less is noise left by a subtraction, and proves nothing.
	if numerator <= 0 || denominator <= 0 {
		return r.judged(math.NaN(), t, "x")
	}
	ratio := numerator / denominator
	r.ratio = figure{ratio, digits(ratio) + "x"}
	return r.judged(ratio, t, "x")
}

func (r row) judged(v float64, t target, unit string) row {
	if t == (target{}) {
		return r
	}
	r.target = fmt.Sprintf("%s %g%s", t.relation, t.bound, unit)
	r.verdict = "MISSED"
	if t.metBy(v) {
		r.verdict = "met"
	}
	return r
}

// A result is what a scenario found: rows for the table, and notes to go under it.
type result struct {
	rows  []row
	notes []string
}

func (r *result) add(rows ...row) { r.rows = append(r.rows, rows...) }

func (r *result) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

type outcome struct {
	scenario string
	took     time.Duration
	err      error
	result
}

func writeReport(w io.Writer, conditions string, outcomes []outcome) error {
	var table, notes strings.Builder
	table.WriteString("SCENARIO\tWORK\tKUBE-APISERVER\tKUBEFAN\tFLOOR\tRATIO\tTARGET\t\n")
	for _, o := range outcomes {
		if o.err != nil {
			fmt.Fprintf(&table, "%s\t\t\t\t\t\t\tFAILED\n", o.scenario)
			continue
		}
		name := o.scenario
		for _, r := range o.rows {
			fmt.Fprintf(&table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", name, r.work, r.direct, r.gateway, r.floor, r.ratio, r.target, r.verdict)
			name = ""
		}
		fmt.Fprintf(&notes, "%s (ran for %s)\n", o.scenario, o.took.Round(time.Second))
		for _, note := range o.notes {
			fmt.Fprintf(&notes, "  %s\n", note)
		}
	}

	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := fmt.Fprintf(aligned, "\n%s\n\n%s\n%s", conditions, &table, &notes); err != nil {
		return err
	}
	return aligned.Flush()
}
