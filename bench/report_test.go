package main

import (
	"testing"
	"time"
)

func TestMissIsReportedAsMiss(t *testing.T) {
	ms := func(n int) figure { return duration(time.Duration(n) * time.Millisecond) }
	for _, test := range []struct {
		row  row
		want string
	}{
		{versus("ten times less", ms(100), ms(10), figure{}, atLeast(8)), "met"},
		{versus("five times less", ms(100), ms(20), figure{}, atLeast(8)), "MISSED"},
		{versus("no CPU at all", ms(100), ms(0), figure{}, atLeast(8)), "MISSED"},
		{versus("less than the writes alone", ms(-100), ms(-1), figure{}, atLeast(8)), "MISSED"},
		{versus("no target", ms(100), ms(200), figure{}, target{}), ""},
		{relative("a small heap", size(120), size(100), atMost(1.5)), "met"},
		{relative("a large heap", size(160), size(100), atMost(1.5)), "MISSED"},
		{absolute("no review", figure{}, count(0), atMost(0), ""), "met"},
		{absolute("late", figure{}, ms(2100), atMost(2), " s"), "MISSED"},
	} {
		if test.row.verdict != test.want {
			t.Errorf("%s: verdict %q, want %q", test.row.work, test.row.verdict, test.want)
		}
	}
}
