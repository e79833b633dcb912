package feed

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/mirror"
)

// tooLargeRetryInterval is how long a resource that did not fit is forwarded.
// Trying again costs the upstream a list of it.
const tooLargeRetryInterval = 5 * time.Minute

// Objects may take three quarters of the memory limit, and journals the rest.
func (p *Pool) journalMemory() int64 { return p.options.MemoryLimit / 4 }
func (p *Pool) objectMemory() int64  { return p.options.MemoryLimit - p.journalMemory() }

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

// divideJournalMemory gives half of the journals' memory out evenly and half by size.
// A journal takes no more than a twentieth of its mirror, or the default if that is more.
func (p *Pool) divideJournalMemory() {
	feeds := p.feeds()
	half, stored := float64(p.journalMemory())/2, float64(max(p.stored.Load(), 1))
	for _, f := range feeds {
		if f.isFilled() {
			size := f.size.Load()
			portion := int64(half/float64(len(feeds)) + half*min(float64(size)/stored, 1))
			f.Mirror.Trim(min(portion, max(size/20, mirror.DefaultJournalSize)))
		}
	}
}
