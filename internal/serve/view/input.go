package view

import (
	"time"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
)

// An input is a subscription to the whole of a mirror. A nil one has no events.
type input struct {
	feed         *feed.Feed
	subscription *mirror.Subscription
	rv           uint64 // every change up to here has been applied
}

func newInput(f *feed.Feed, rv uint64, wake func()) (*input, error) {
	subscription, err := f.Mirror.Subscribe(selector.Everything, rv, wake)
	if err != nil {
		return nil, mirror.ErrClosed
	}
	wake() // it may be behind already
	return &input{feed: f, subscription: subscription, rv: rv}, nil
}

// drain applies the changes that are ready. After an error the input is of no more use.
func (in *input) drain(apply func(mirror.Event) error) error {
	if in == nil {
		return nil
	}
	var buffer [64]mirror.Event
	for {
		events, more, err := in.subscription.Read(buffer[:0], time.Now())
		for _, e := range events {
			if err := apply(e); err != nil {
				return err
			}
		}
		if in.rv = in.subscription.Progress(); !more {
			return err
		}
	}
}

func (in *input) close() {
	if in != nil {
		in.subscription.Close()
	}
}
