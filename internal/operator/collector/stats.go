package collector

import "github.com/kubefan/kubefan/internal/operator/ownership"

// Stats describes a Collector's present state and its work so far.
type Stats struct {
	// Resources is how many resources are watched. Unreadable is how many should be and cannot.
	Resources, Unreadable int
	// Objects is the size of the graph. Queued is how many objects wait for a worker or have one.
	Objects, Queued int
	// Retrying counts the objects whose last attempt did not finish.
	Retrying map[Cause]int
	// Applied counts the writes since the start.
	Applied map[ownership.Verb]uint64
}

// Stats returns the current figures. It makes no request to the cluster.
func (c *Collector) Stats() Stats {
	monitors, _ := c.observer.current()
	stats := Stats{
		Resources: len(monitors), Objects: c.graph.Len(), Queued: c.queue.len(),
		Retrying: map[Cause]int{}, Applied: map[ownership.Verb]uint64{},
	}
	if monitors != nil {
		stats.Unreadable = len(c.observer.knownUnreadable())
	}
	for _, err := range c.retries.errors() {
		stats.Retrying[causeOf(err)]++
	}
	for verb, n := range c.applied {
		stats.Applied[verb] = n.Load()
	}
	return stats
}
