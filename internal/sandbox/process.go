package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const (
	// startTimeout is far above the usual few seconds, for a machine busy with other tests.
	startTimeout = 2 * time.Minute
	// checkTimeout bounds one readiness check.
	checkTimeout = 10 * time.Second

	// How much of a log an error quotes.
	tailLines, tailBytes = 3, 600
)

// A process is a child whose output goes to a log file.
type process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{} // closed once the child is reaped and cmd.ProcessState is set
}

// startProcess starts cmd, appending its output to the file at logPath.
func startProcess(cmd *exec.Cmd, logPath string) (*process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = childAttributes()

	p := &process{cmd: cmd, logPath: logPath, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(p.exited)
		// Linux sends the parent-death signal when the thread that forked ends, not the process,
		// and Go ends a thread whenever a goroutine exits while locked to it. Keep this thread
		// from other goroutines for as long as the child lives.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()

		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the outcome is in cmd.ProcessState
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting %s: %w", p.name(), err)
	}
	return p, nil
}

func (p *process) name() string { return filepath.Base(p.cmd.Path) }

func (p *process) pid() int { return p.cmd.Process.Pid }

// running is false for a nil process.
func (p *process) running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// kill ends the process, if it is running, and waits until it is gone.
func (p *process) kill() error {
	if !p.running() {
		return nil
	}
	if err := syscall.Kill(killTarget(p.pid()), syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("killing %s: %w", p.name(), err)
	}
	<-p.exited
	return nil
}

// whileFrozen calls f while the process is suspended, so that its files hold still.
func (p *process) whileFrozen(f func() error) error {
	if err := p.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return fmt.Errorf("suspending %s: %w", p.name(), err)
	}
	// The signal is only queued. This returns once every thread has stopped.
	_, err := syscall.Wait4(p.pid(), nil, syscall.WUNTRACED, nil)
	if err == nil {
		err = f()
	}
	return errors.Join(err, p.cmd.Process.Signal(syscall.SIGCONT))
}

// awaitReady polls check until it passes. If it never does, the process is killed.
func (p *process) awaitReady(ctx context.Context, check func(context.Context) error) error {
	timeout := time.After(startTimeout)
	for {
		checkCtx, cancel := context.WithTimeout(ctx, checkTimeout)
		err := check(checkCtx)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-p.exited:
			return p.exitError()
		case <-timeout:
			err = fmt.Errorf("%s was not ready after %s (%w); its log ends: %s", p.name(), startTimeout, err, p.logTail())
		case <-ctx.Done():
			err = fmt.Errorf("starting %s: %w", p.name(), ctx.Err())
		}
		return errors.Join(err, p.kill())
	}
}

// exitError describes a process that has exited, in one line.
func (p *process) exitError() error {
	return fmt.Errorf("%s ended with %s; its log ends: %s", p.name(), p.cmd.ProcessState, p.logTail())
}

// logTail returns the last lines of the log as one line.
func (p *process) logTail() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	lines := strings.FieldsFunc(string(log), func(r rune) bool { return r == '\n' })
	tail := strings.Join(lines[max(0, len(lines)-tailLines):], " | ")
	if len(tail) > tailBytes {
		return "..." + tail[len(tail)-tailBytes:]
	}
	return tail
}
