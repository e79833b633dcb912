package get

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/kubefan/kubefan/internal/cli"
)

// A reportingDialer tells the user when a server that was reached is lost, and when it is back.
// Package bulk reconnects in silence, so a lost server would look like a cluster with no changes.
type reportingDialer struct {
	console       *cli.Console
	reached, lost atomic.Bool
}

func (d *reportingDialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	// The same limits as client-go's own dialer.
	conn, err := (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext(ctx, network, address)
	switch {
	case err == nil:
		d.reached.Store(true)
		if d.lost.Swap(false) {
			d.console.Printf("connected again")
		}
	case ctx.Err() == nil && d.reached.Load() && !d.lost.Swap(true):
		d.console.Printf("warning: %v; trying again", err)
	}
	return conn, err
}
