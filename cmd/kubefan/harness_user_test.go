package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/sandbox"
)

// patience bounds a process, or a wait, that normally takes a second or two.
const patience = 2 * time.Minute

// A user runs kubefan as a process, with a kubeconfig and nothing of the tester's environment.
type user struct {
	t             *testing.T
	program, home string
	env           []string
}

func newUser(t *testing.T, config *rest.Config) *user {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	home := t.TempDir()
	kubeconfig := filepath.Join(home, "kubeconfig")
	must(t, sandbox.WriteKubeconfig(kubeconfig, config))
	return &user{t: t, program: self, home: home, env: []string{
		asProgram + "=1", "HOME=" + home, "KUBECONFIG=" + kubeconfig, "GORACE=atexit_sleep_ms=0",
	}}
}

func (u *user) run(args string) outcome {
	u.t.Helper()
	return u.start(args).wait()
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdoutPipe     io.Closer
	stdout, stderr *bufio.Reader
}

// start takes arguments with spaces between them.
func (u *user) start(args string) *process {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	cmd := exec.CommandContext(ctx, u.program, strings.Fields(args)...)
	cmd.Env = u.env
	stdout, err := cmd.StdoutPipe()
	must(u.t, err)
	stderr, err := cmd.StderrPipe()
	must(u.t, err)
	must(u.t, cmd.Start())
	u.t.Cleanup(func() {
		cancel()
		_ = cmd.Wait()
	})
	return &process{t: u.t, cmd: cmd, stdoutPipe: stdout, stdout: bufio.NewReader(stdout), stderr: bufio.NewReader(stderr)}
}

func (p *process) nextLine(from *bufio.Reader) string {
	p.t.Helper()
	line, err := from.ReadString('\n')
	if err != nil {
		p.t.Fatalf("%q ended early: %+v", p.cmd.Args[1:], p.wait().output)
	}
	return line
}

// expectLines reads the next lines of stdout, which may come in any order.
func (p *process) expectLines(want ...string) {
	p.t.Helper()
	var got []string
	for range want {
		got = append(got, strings.TrimSpace(normalize(p.nextLine(p.stdout))))
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		p.t.Fatalf("printed %q, want %q", got, want)
	}
}

// expectMessage reads the next line of stderr.
func (p *process) expectMessage(want string) {
	p.t.Helper()
	if got := p.nextLine(p.stderr); !strings.Contains(got, want) {
		p.t.Fatalf("said %q, want %q", got, want)
	}
}

func (p *process) interrupt() outcome {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(os.Interrupt))
	return p.wait()
}

func (p *process) wait() outcome {
	stdout, _ := io.ReadAll(p.stdout)
	stderr, _ := io.ReadAll(p.stderr)
	_ = p.cmd.Wait()
	return outcome{p, output{p.cmd.ProcessState.ExitCode(), string(stdout), string(stderr)}}
}

// An output is a process's exit code, and what it wrote that had not been read.
type output struct {
	code           int
	stdout, stderr string
}

type outcome struct {
	process *process
	output
}

// expect checks the exit code and stdout, and that stderr has one line for each message, which
// contains it.
func (o outcome) expect(code int, stdout string, messages ...string) {
	o.process.t.Helper()
	if o.code != code || normalize(o.stdout) != stdout || !slices.EqualFunc(slices.Collect(strings.Lines(o.stderr)), messages, strings.Contains) {
		o.process.t.Errorf("%q exited with %d, printed\n%s\nand said\n%s\nwant %d,\n%s\nand %q",
			o.process.cmd.Args[1:], o.code, o.stdout, o.stderr, code, stdout, messages)
	}
}

var ageOrPadding = regexp.MustCompile(`(?m) {2,}\d[\dms]+$| {2,}(\d[\dms]+ {2,})?`)

// normalize drops a table's ages, and leaves one space between its other cells.
func normalize(text string) string {
	return strings.ReplaceAll(ageOrPadding.ReplaceAllString(text, " "), " \n", "\n")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
