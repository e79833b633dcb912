// Package budget divides a server's memory among its callers.
//
// Mirrors and journals come first. What they leave is the room for requests, which use it in
// two ways:
//
//   - A request takes memory from its Claim before it allocates it, and is refused with 429 if
//     its caller would then hold more than is left for all others. So one caller can have half
//     of the room, two a third each, and a newcomer finds some free.
//   - A Backlog is memory that a request comes to hold because its client is slow. It is too
//     late to refuse that, so backlogs are measured, and the worst are dropped.
//
// Nobody ever waits for memory. All sizes are estimates, in bytes.
package budget

import (
	"fmt"
	"io"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// minRoom keeps a server with a tiny limit able to answer. The process itself takes more.
const minRoom = 16 << 20

// A Budget is the memory of one server. It is safe for concurrent use.
// Lock order: Backlog.mu, then Budget.mu.
type Budget struct {
	limit int64
	name  string

	mu       sync.Mutex // guards the fields below, and those of the claims
	stored   int64      // in mirrors and journals, when last measured
	backlog  int64      // in backlogs, when last measured
	taken    int64      // the sum of byCaller
	spare    int64      // the part of taken that is from TakeSpare
	byCaller map[string]int64
	backlogs map[*Backlog]struct{}

	refused, dropped int64
}

// New returns a budget with nothing taken. Its refusals call the limit by name, as in
// "--memory-limit". Backlogs count only while it is Run.
func New(limit int64, name string) *Budget {
	return &Budget{limit: limit, name: name, byCaller: map[string]int64{}, backlogs: map[*Backlog]struct{}{}}
}

// Limit returns the limit in bytes, and what it is called.
func (b *Budget) Limit() (size int64, name string) { return b.limit, b.name }

func (b *Budget) room() int64 { return max(b.limit-b.stored, minRoom) }
func (b *Budget) free() int64 { return b.room() - b.taken - b.backlog }

// Stats describe a budget. The counts run from its start.
type Stats struct {
	Taken, Backlog   int64
	Refused, Dropped int64
}

// Stats returns the current figures.
func (b *Budget) Stats() Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	return Stats{Taken: b.taken, Backlog: b.backlog, Refused: b.refused, Dropped: b.dropped}
}

// A Claim is the memory that one request has taken. It is safe for concurrent use.
type Claim struct {
	// Caller is whose share the claim counts against. It must be set before the claim is used.
	Caller string

	budget *Budget
	abort  func()

	// Budget.mu guards these.
	taken, spare int64
	closed       bool
}

// NewClaim returns an empty claim, which must be closed. abort breaks the request off. It
// may be called from any goroutine, even after Close, and must not block.
func (b *Budget) NewClaim(abort func()) *Claim { return &Claim{budget: b, abort: abort} }

// Take counts memory that the request is about to use, or fails with a 429 that names the limit.
func (c *Claim) Take(size int64) error {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if !c.fits(size) {
		b.refused++
		return apierrors.NewTooManyRequests(fmt.Sprintf(
			"%s is at its share of kubefan's memory: it holds %d KiB and needs %d KiB more, and may not hold more than is left of the %d KiB that are free (%s)",
			c.Caller, b.byCaller[c.Caller]>>10, size>>10, max(b.free(), 0)>>10, b.name), 1)
	}
	c.add(size)
	return nil
}

// ReadAll reads to the end, and takes the memory as the bytes arrive, since their number need not be
// known. It returns how much it took, also when it fails.
func (c *Claim) ReadAll(r io.Reader) (data []byte, taken int64, err error) {
	counted := &countedReader{Reader: r, claim: c}
	data, err = io.ReadAll(counted)
	return data, counted.taken, err
}

type countedReader struct {
	io.Reader
	claim *Claim
	taken int64
}

func (c *countedReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	size := 2 * int64(n) // a growing buffer is copied
	if err := c.claim.Take(size); err != nil {
		return n, err
	}
	c.taken += size
	return n, err
}

// Detach returns another claim of the same caller, for what is to outlast the request. It must be closed.
func (c *Claim) Detach() *Claim {
	detached := c.budget.NewClaim(func() {})
	detached.Caller = c.Caller
	return detached
}

// TakeSpare counts memory that would only make the request faster, and reports whether there
// is any to spare. All requests together get an eighth of the room in this way.
func (c *Claim) TakeSpare(size int64) bool {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.closed || b.spare+size > b.room()/8 || !c.fits(size) {
		return false
	}
	c.addSpare(size)
	return true
}

// Add counts memory that the request already uses, and so cannot be refused.
func (c *Claim) Add(size int64) {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.add(size)
}

// Give returns some of what Take or Add has counted.
func (c *Claim) Give(size int64) { c.Add(-size) }

// GiveSpare returns some of what TakeSpare has counted.
func (c *Claim) GiveSpare(size int64) {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.addSpare(-size)
}

// Close returns all that the claim still holds. After that it counts nothing.
func (c *Claim) Close() {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	c.addSpare(-c.spare)
	c.add(-c.taken)
	c.closed = true
}

func (c *Claim) fits(size int64) bool {
	return c.budget.byCaller[c.Caller]+size <= c.budget.free()-size
}

func (c *Claim) addSpare(size int64) {
	if c.add(size); !c.closed {
		c.spare += size
		c.budget.spare += size
	}
}

func (c *Claim) add(size int64) {
	if c.closed {
		return
	}
	b := c.budget
	c.taken += size
	b.taken += size
	if b.byCaller[c.Caller] += size; b.byCaller[c.Caller] == 0 {
		delete(b.byCaller, c.Caller)
	}
}
