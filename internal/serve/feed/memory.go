package feed

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/mirror"
)

// tooLargeRetryInterval is how long a resource that did not fit is forwarded.
// Trying again costs the upstream a list of it.
const tooLargeRetryInterval = 5 * time.Minute

// objectMemory is what the objects of all mirrors may take.
func (p *Pool) objectMemory() int64 { return p.options.MemoryLimit - p.options.MemoryLimit/4 }

// journalMemory is what all journals may take: a quarter of the limit, or half of what the
// objects leave if that is less. The rest is for requests.
func (p *Pool) journalMemory() int64 {
	return max(min(p.options.MemoryLimit/4, (p.options.MemoryLimit-p.stored.Load())/2), 0)
}

// Memory returns the size of all mirrors and journals, in bytes.
func (p *Pool) Memory() int64 {
	size := p.stored.Load()
	for _, f := range p.feeds() {
		if f.isFilled() {
			size += f.Mirror.Stats().JournalSize
		}
	}
	return size
}

// charge records the size of a feed's objects. If they no longer all fit, it
// stops the feed if that is still filling, and otherwise the largest.
func (p *Pool) charge(f *Feed, size int64) {
	growth := size - f.size.Swap(size)
	if p.stored.Add(growth) <= p.objectMemory() || growth <= 0 {
		return
	}

	victim, stored := f, int64(0)
	for _, other := range p.feeds() {
		if other.ctx.Err() != nil {
			continue // about to give its memory back
		}
		stored += other.size.Load()
		if f.isFilled() && other.size.Load() > victim.size.Load() {
			victim = other
		}
	}
	if stored > p.objectMemory() {
		victim.stop(&NotMirroredError{
			Kind:       status.TooLarge,
			Reason:     fmt.Sprintf("it does not fit in the --memory-limit of %s", resource.NewQuantity(p.options.MemoryLimit, resource.BinarySI)),
			retryAfter: tooLargeRetryInterval,
		})
	}
}

func (f *Feed) isTooLarge() bool {
	refusal := f.refusal()
	return refusal != nil && refusal.Kind == status.TooLarge
}

// divideJournalMemory sets the bound on each journal.
func (p *Pool) divideJournalMemory() {
	var mirrors []*mirror.Mirror
	for _, f := range p.feeds() {
		if f.isFilled() {
			mirrors = append(mirrors, f.Mirror)
		}
	}
	trimJournals(mirrors, p.journalMemory())
}

// trimJournals gives memory to the journals that have changes to keep. One that is small or
// idle reserves nothing, and can still grow as large as the largest. Together they can thus
// exceed the memory until the next call, by the changes of that second.
//
// A journal takes no more than a twentieth of its mirror, or the default if that is more.
func trimJournals(mirrors []*mirror.Mirror, memory int64) {
	sizes := make([]int64, len(mirrors))
	for i, m := range mirrors {
		sizes[i] = m.Stats().JournalSize
	}
	share := fairShare(sizes, memory)
	for _, m := range mirrors {
		m.Trim(min(share, max(m.Stats().StoreSize/20, mirror.DefaultJournalSize)))
	}
}

// fairShare returns what each of the largest sizes can have of a total, if those that are
// smaller than that keep what they have. It sorts the sizes.
func fairShare(sizes []int64, total int64) (share int64) {
	slices.Sort(sizes)
	for i, size := range sizes {
		if share = total / int64(len(sizes)-i); size >= share {
			break
		}
		total -= size
	}
	return share
}
