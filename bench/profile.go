package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// heapProfilePath collects garbage and then gives a heap profile.
const heapProfilePath = "/debug/pprof/heap?gc=1"

// startProfiles starts a CPU profile of the server. Calling finish saves it, and
// a heap profile beside it.
//
// net/http/pprof wants a profile's length in advance, and that is not known. So
// this asks for a long one over HTTP/1.1, and later closes the sending half of
// the connection: the handler then stops early and still sends what it has.
func (s *server) startProfiles(ctx context.Context) (finish func() error, err error) {
	if err := os.MkdirAll(filepath.Dir(s.profiles), 0o755); err != nil {
		return nil, err
	}
	request, err := s.newRequest(ctx, s.adminToken, http.MethodGet, fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", scenarioTimeout.Seconds()), nil)
	if err != nil {
		return nil, err
	}
	config, err := s.tlsConfig()
	if err != nil {
		return nil, err
	}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", s.address)
	if err != nil {
		return nil, err
	}
	// Nothing says that the profile has started; leave time for the access review.
	if err := errors.Join(request.Write(conn), sleep(ctx, 250*time.Millisecond)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}

	return func() error {
		defer conn.Close()
		if err := errors.Join(conn.(*tls.Conn).CloseWrite(), conn.SetReadDeadline(time.Now().Add(time.Minute))); err != nil {
			return err
		}
		response, err := http.ReadResponse(bufio.NewReader(conn), request)
		if err != nil {
			return fmt.Errorf("reading the CPU profile: %w", err)
		}
		cpu, err := readBody(response)
		if err != nil {
			return err
		}
		heap, err := s.request(ctx, http.MethodGet, heapProfilePath, nil)
		if err != nil {
			return err
		}
		return errors.Join(os.WriteFile(s.profiles+".cpu.pprof", cpu, 0o644), os.WriteFile(s.profiles+".heap.pprof", heap, 0o644))
	}, nil
}
