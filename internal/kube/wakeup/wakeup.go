// Package wakeup lets one goroutine tell another that there is work, without waiting for it.
package wakeup

// A Signal wakes the goroutine that receives from it, now or when it next does. Raises
// that it has yet to receive count as one.
type Signal chan struct{}

// New returns a signal that is not raised.
func New() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Happened reports, without waiting, whether a channel that is only ever closed has been.
func Happened(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}
