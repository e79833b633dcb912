package reads

import (
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	// minPinnedSize is the size in bytes below which what an answer keeps alive is not worth counting.
	minPinnedSize = 16 << 10
	pointerSize   = 8
)

// pin counts the old objects that a request keeps alive by reading from a snapshot, until
// unpin is called. If they are too many, it calls drop, which must let go of them.
func pin(r *Request, snapshot *mirror.Snapshot, drop func()) (unpin func()) {
	p := snapshot.Pin()
	backlog := r.Memory.Track(p.Size, func() {
		drop()
		p.Release()
	})
	return func() {
		backlog.Close()
		p.Release()
	}
}

// A List is a list from a source, whose memory is counted until it is released.
type List struct {
	*wire.List
	// Size is that of all the stored objects, and Largest that of the largest, in bytes.
	Size, Largest int
	mark          mirror.Mark // of its snapshot, if it has one
	release       func()
}

func measured(page *wire.List) *List {
	list := &List{List: page}
	for _, o := range page.Items {
		list.Size, list.Largest = list.Size+len(o.Raw), max(list.Largest, len(o.Raw))
	}
	return list
}

// Release says that the list has been written, or never will be. It does nothing to nil.
func (l *List) Release() {
	if l != nil && l.release != nil {
		l.release()
	}
}

// hold counts the memory of a page of a snapshot, or refuses it with 429. A request that keeps
// too many old objects alive is broken off.
func (rd *read) hold(page *wire.List, snapshot *mirror.Snapshot) (*List, error) {
	list := measured(page)
	if list.mark = snapshot.Mark(); list.Size < minPinnedSize || rd.table != nil { // a Table is a copy, and is made at once
		return list, nil
	}

	memory, size := rd.Memory, int64(cap(page.Items))*pointerSize
	if err := memory.Take(size); err != nil {
		return nil, err
	}
	unpin := pin(rd.Request, snapshot, memory.Abort)
	list.release = func() {
		unpin()
		memory.Give(size)
	}
	return list, nil
}
