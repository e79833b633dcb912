package main

import (
	"testing"
	"time"
)

func TestOnlyExactDeliveryIsAccepted(t *testing.T) {
	updates := []update{{pod: 0, version: 1}, {pod: 1, version: 2}, {pod: 0, version: 3}}
	for name, test := range map[string]struct {
		received []uint64
		accepted bool
	}{
		"exact":        {[]uint64{1, 3}, true},
		"nothing":      {nil, false},
		"gap":          {[]uint64{3}, false},
		"cut short":    {[]uint64{1}, false},
		"repeated":     {[]uint64{1, 3, 3}, false},
		"out of order": {[]uint64{3, 1}, false},
		"not selected": {[]uint64{1, 2, 3}, false},
	} {
		t.Run(name, func(t *testing.T) {
			a := &audience{followers: make([]follower, 1)}
			for _, version := range test.received {
				a.record(0, arrival{version, time.Now()})
			}
			_, err := a.take(updates, func(watch, pod int) bool { return watch == pod })
			if (err == nil) != test.accepted {
				t.Errorf("take returned %v, want accepted = %t", err, test.accepted)
			}
		})
	}
}
