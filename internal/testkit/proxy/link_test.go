package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// startGreeter runs a server that sends its name and then echoes, and returns its address.
func startGreeter(t *testing.T, name string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, io.MultiReader(strings.NewReader(name), conn))
			}()
		}
	}()
	return listener.Addr().String()
}

// startGreeterLink returns a link to a greeter named "a", and the address of the link.
func startGreeterLink(t *testing.T) (*Link, string) {
	config, link := StartLink(t, &rest.Config{Host: "https://" + startGreeter(t, "a") + "/prefix"})
	address, kept := strings.CutSuffix(strings.TrimPrefix(config.Host, "https://"), "/prefix")
	if !kept {
		t.Fatalf("the host %s has lost its path", config.Host)
	}
	return link, address
}

func dial(t *testing.T, address string) net.Conn {
	conn, err := net.Dial("tcp", address)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func readByte(conn net.Conn, timeout time.Duration) (string, error) {
	_ = conn.SetReadDeadline(time.Now().Add(timeout)) // if this fails, so does the read
	data := make([]byte, 1)
	n, err := conn.Read(data)
	return string(data[:n]), err
}

func expectByte(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	if got, err := readByte(conn, time.Minute); got != want {
		t.Fatalf("read %q (%v), want %q", got, err, want)
	}
}

func expectReset(t *testing.T, conn net.Conn) {
	t.Helper()
	if got, err := readByte(conn, time.Minute); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("read %q (%v), want a reset", got, err)
	}
}

func TestCutLinkResetsOldAndNewConnectionsUntilItHeals(t *testing.T) {
	link, address := startGreeterLink(t)
	old := dial(t, address)
	expectByte(t, old, "a")

	link.Set(Condition{Cut: true})
	expectReset(t, old)
	if conn, err := net.Dial("tcp", address); err == nil { // the reset may come before Dial returns
		defer conn.Close()
		expectReset(t, conn)
	}

	link.Heal()
	expectByte(t, dial(t, address), "a")
}

func TestStalledLinkLosesNothing(t *testing.T) {
	link, address := startGreeterLink(t)
	link.Set(Condition{Stalled: true})
	conn := dial(t, address)
	if got, err := readByte(conn, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %q (%v) on a stalled link", got, err)
	}
	link.Heal()
	expectByte(t, conn, "a")
}

func TestLinkDelaysBothDirections(t *testing.T) {
	const delay = 20 * time.Millisecond
	link, address := startGreeterLink(t)
	conn := dial(t, address)
	expectByte(t, conn, "a")
	link.Set(Condition{Delay: delay})

	start := time.Now()
	_, err := io.WriteString(conn, "x")
	must(t, err)
	expectByte(t, conn, "x")
	if took := time.Since(start); took < 2*delay {
		t.Errorf("a round trip took %s, want at least %s", took, 2*delay)
	}
}

func TestLinkMovesItsClientsToAnotherServer(t *testing.T) {
	link, address := startGreeterLink(t)
	old := dial(t, address)
	expectByte(t, old, "a")

	link.SetTarget(startGreeter(t, "b"))
	link.Reset()

	expectReset(t, old)
	expectByte(t, dial(t, address), "b")
}
