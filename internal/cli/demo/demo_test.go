package demo

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func TestDemoServesItsTourAndLeavesNothingBehind(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "it's a folder")
	demo := startDemo(t, dir)

	var setup, commands []string
	for line := demo.nextLine(t); !strings.HasPrefix(line, "Ctrl-C"); line = demo.nextLine(t) {
		if strings.HasPrefix(line, "  export ") {
			setup = append(setup, line)
		} else if strings.HasPrefix(line, "  kubectl ") {
			commands = append(commands, line)
		}
	}
	if len(commands) != len(tour) {
		t.Fatalf("printed the commands %q, want %d", commands, len(tour))
	}

	var served, upstream int
	line := demo.skipTo(t, "watches:")
	if _, err := fmt.Sscanf(line, "watches: %d served, %d held upstream", &served, &upstream); err != nil {
		t.Errorf("reading %q: %v", line, err)
	}
	if served < 2*nodeCount || upstream == 0 || upstream > served/2 {
		t.Errorf("the first status is %q, want two watches a node, served from far fewer upstream", line)
	}

	for _, command := range commands {
		got := firstLineOf(t, strings.Join(setup, "\n"), command)
		if strings.Contains(command, "X-Kubefan-Source") && !strings.Contains(got, "mirror") {
			t.Errorf("%s printed %q, want the source to be the mirror", command, got)
		}
	}
	// This prints nothing until a pod changes.
	firstLineOf(t, strings.Join(setup, "\n"), "kubectl get pods --watch-only -o name")

	demo.stopAndCheck(t)
}

func TestInterruptedStartLeavesNothingBehind(t *testing.T) {
	demo := startDemo(t, t.TempDir())
	demo.skipTo(t, "Creating")
	demo.stopAndCheck(t)
}

type runningDemo struct {
	dir, tempDir string
	output       *bufio.Scanner
	stop         func() error // returns what Run returned
}

func startDemo(t *testing.T, dir string) *runningDemo {
	tempDir := t.TempDir()
	t.Setenv("TMPDIR", tempDir)
	ctx, cancel := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	result := make(chan error, 1)
	go func() {
		defer writer.Close()
		result <- Run(ctx, Options{Dir: dir, Out: writer})
	}()
	stop := sync.OnceValue(func() error {
		cancel()
		reader.Close()
		return <-result
	})
	t.Cleanup(func() { _ = stop() })
	return &runningDemo{dir: dir, tempDir: tempDir, output: bufio.NewScanner(reader), stop: stop}
}

func (d *runningDemo) nextLine(t *testing.T) string {
	t.Helper()
	if !d.output.Scan() {
		t.Fatalf("the demo ended early: %v", d.stop())
	}
	return d.output.Text()
}

func (d *runningDemo) skipTo(t *testing.T, prefix string) string {
	t.Helper()
	for {
		if line := d.nextLine(t); strings.HasPrefix(line, prefix) {
			return line
		}
	}
}

func (d *runningDemo) stopAndCheck(t *testing.T) {
	t.Helper()
	if err := d.stop(); err != nil {
		t.Errorf("Run returned %v on an interrupt", err)
	}
	if _, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); !errors.Is(err, syscall.ECHILD) {
		t.Errorf("a child process is left (wait returned %v)", err)
	}
	if entries, err := os.ReadDir(d.tempDir); err != nil || len(entries) > 0 {
		t.Errorf("the temporary folder holds %v (%v), want nothing", entries, err)
	}
	if entries, err := os.ReadDir(d.dir); err != nil || len(entries) != 1 {
		t.Errorf("--dir holds %v (%v), want only the log", entries, err)
	}
}

// firstLineOf runs a command as a user would, and fails unless it prints something.
func firstLineOf(t *testing.T, setup, command string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	shell := exec.CommandContext(ctx, "sh", "-c", setup+"\n"+command)
	shell.Env = append(os.Environ(), "HOME="+t.TempDir())
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	shell.Cancel = func() error { return syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) }
	var stderr strings.Builder
	shell.Stderr = &stderr
	stdout, err := shell.StdoutPipe()
	if err == nil {
		err = shell.Start()
	}
	if err != nil {
		t.Fatal(err)
	}

	line, err := bufio.NewReader(stdout).ReadString('\n')
	cancel()
	_ = shell.Wait() // a watch ends only by being killed
	if err != nil || stderr.Len() > 0 {
		t.Errorf("%s printed %q (%v), and to stderr %q", command, line, err, &stderr)
	}
	return line
}
