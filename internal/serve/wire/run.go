package wire

import (
	"hash/maphash"
	"io"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// A Run is some consecutive objects of a list or of a watch, as they stand in it. Two
// runs with the same Place and the same objects have the same bytes, so what is made from
// those for one answer can serve another.
type Run struct {
	Objects []*Object
	spelling
}

// A spelling is all that the bytes of a run depend on, beside its objects.
type spelling struct {
	format Format

	// Of the items of a list.
	listType metav1.TypeMeta
	custom   bool // as in List
	first    bool // whether it begins its list

	// Of events.
	event watch.EventType
	rv    uint64 // as in Format.Change
}

// InitialEvents returns the run of the ADDED events about some objects.
func (f Format) InitialEvents(objects []*Object) Run {
	return Run{Objects: objects, spelling: spelling{format: f, event: watch.Added}}
}

// RunOf returns the run of one event, if that is from f.Change.
func (f Format) RunOf(e Event) (_ Run, ok bool) {
	if e.of.object == nil {
		return Run{}, false
	}
	return Run{Objects: []*Object{e.of.object}, spelling: spelling{format: f, event: e.Type, rv: e.of.rv}}, true
}

// The sizes of the runs from Cut, in bytes. They come to about 256 KiB on average.
const (
	minRunSize, maxRunSize = 64 << 10, 512 << 10
	meanRunOverMin         = 192 << 10
	// minWeight is what a smaller object counts for.
	minWeight = 1 << 10

	// MaxRunLength is the most objects in a run from Cut.
	MaxRunLength = maxRunSize / minWeight
)

var runSeed = maphash.MakeSeed()

// Cut divides a run in two. It chooses the place by the objects' keys, so that an object which
// comes or goes moves only the cuts next to it.
func (r Run) Cut() (first, rest Run) {
	n := 0
	for size := 0; n < len(r.Objects) && size < maxRunSize; {
		o := r.Objects[n]
		weight := max(len(o.Raw), minWeight)
		if n, size = n+1, size+weight; size >= minRunSize && maphash.String(runSeed, o.Key)%meanRunOverMin < uint64(weight) {
			break
		}
	}
	first, rest = r, r
	first.Objects, rest.Objects, rest.first = r.Objects[:n], r.Objects[n:], false
	return first, rest
}

// Size returns that of the stored objects, in bytes.
func (r Run) Size() (size int) {
	for _, o := range r.Objects {
		size += len(o.Raw)
	}
	return size
}

// Write writes the run, in many small writes.
func (r Run) Write(w io.Writer) error {
	out := stickyWriter{w: w}
	if r.event == "" {
		r.format.Encoding.writeItems(&out, r)
		return out.err
	}
	var start []byte
	var end string
	for i := 0; i < len(r.Objects) && out.err == nil; i++ {
		event := r.format.Change(r.event, r.Objects[i], r.rv)
		start, end = r.format.Encoding.AppendFrameStart(start[:0], event)
		out.write(start)
		out.write(event.Object)
		out.write(append(start[:0], end...))
	}
	return out.err
}

// A Place is what a run has in common with the same run after one of its objects has been modified.
type Place struct {
	spelling
	firstKey, lastKey string
	length            int
}

// Place requires that the run is not empty.
func (r Run) Place() Place {
	return Place{r.spelling, r.Objects[0].Key, r.Objects[len(r.Objects)-1].Key, len(r.Objects)}
}

// A Fingerprint tells which versions of its objects a run has, and keeps none of them alive.
type Fingerprint []uint64

// Fingerprint returns that of the run.
func (r Run) Fingerprint() Fingerprint {
	serials := make(Fingerprint, len(r.Objects))
	for i, o := range r.Objects {
		serials[i] = o.serial
	}
	return serials
}

// Matches reports whether a run is known to have the objects that f was taken of.
func (f Fingerprint) Matches(r Run) bool {
	return slices.EqualFunc(f, r.Objects, func(serial uint64, o *Object) bool { return serial != 0 && serial == o.serial })
}
