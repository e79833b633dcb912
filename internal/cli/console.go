package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
)

// A Console tells the user of errors and warnings, each on one escaped line.
// It is safe for concurrent use.
type Console struct {
	program string
	warned  sync.Map // has a key for each warning that was printed

	mu  sync.Mutex // keeps lines whole
	out io.Writer
}

// NewConsole returns a Console whose lines start with the program's name.
func NewConsole(program string, out io.Writer) *Console {
	return &Console{program: program, out: out}
}

// Printf prints one line. Each run of white space in it, line breaks included, becomes a space.
func (c *Console) Printf(format string, args ...any) {
	line := Escape(strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " "))
	c.mu.Lock()
	defer c.mu.Unlock()
	fmt.Fprintf(c.out, "%s: %s\n", c.program, line)
}

// HandleWarningHeaderWithContext prints a server's warning, once.
func (c *Console) HandleWarningHeaderWithContext(_ context.Context, code int, _, text string) {
	const persistentWarning = 299 // the only code that Kubernetes sends
	if code == persistentWarning && text != "" {
		c.WarnOnce(text)
	}
}

// WarnOnce prints a warning, unless it has printed the same one before.
func (c *Console) WarnOnce(text string) {
	if _, repeated := c.warned.LoadOrStore(text, nil); !repeated {
		c.Printf("warning: %s", text)
	}
}
