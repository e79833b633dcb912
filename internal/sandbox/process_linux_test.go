package sandbox

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"
)

func TestChildDiesWithAKilledParent(t *testing.T) {
	const isParent = "SANDBOX_TEST_IS_PARENT"
	if os.Getenv(isParent) != "" {
		child, err := startProcess(exec.Command("sleep", "60"), "/dev/stdout")
		check(t, err)
		fmt.Println("started")
		<-child.exited
		return
	}

	// The parent and its child both write to this pipe, so it ends only once both are gone.
	output, input, err := os.Pipe()
	check(t, err)
	defer output.Close()
	check(t, output.SetReadDeadline(time.Now().Add(30*time.Second)))
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env, parent.Stdout = append(os.Environ(), isParent+"=1"), input
	check(t, errors.Join(parent.Start(), input.Close()))
	if line, err := bufio.NewReader(output).ReadString('\n'); line != "started\n" {
		t.Fatalf("the parent printed %q (%v)", line, err)
	}

	check(t, parent.Process.Kill())
	_ = parent.Wait() // reports the kill

	if _, err := io.ReadAll(output); err != nil {
		t.Errorf("the child outlived its parent: %v", err)
	}
}

func TestChildOutlivesTheThreadThatAskedForIt(t *testing.T) {
	var child *process
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with this goroutine
		var err error
		child, err = startProcess(exec.Command("sleep", "0.2"), os.DevNull)
		started <- err
	}()
	check(t, <-started)

	<-child.exited
	if !child.cmd.ProcessState.Success() {
		t.Errorf("the child ended with %s", child.cmd.ProcessState)
	}
}
