package top

import (
	"bytes"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"
)

// Control sequences that every terminal since xterm has.
const (
	// enterScreen switches to the alternate screen, hides the cursor and turns wrapping off.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	cursorHome  = "\x1b[H"
	eraseLine   = "\x1b[2K"
)

// quitKeys are q, Ctrl-C and Ctrl-D.
const quitKeys = "qQ\x03\x04"

// asTerminal returns the file of a stream that is a terminal which can be drawn on.
func asTerminal(stream any) (*os.File, bool) {
	file, ok := stream.(*os.File)
	return file, ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// A screen draws on the whole of a terminal. Closing it restores what the terminal showed before.
type screen struct {
	out         *os.File
	restoreKeys func()
	shown       []string
	shownIn     window
}

// openScreen takes over the terminal. If in is a terminal too, it calls quit when a quit key is pressed.
func openScreen(out *os.File, in io.Reader, quit func()) (*screen, error) {
	s := &screen{out: out, restoreKeys: func() {}}
	if keyboard, ok := asTerminal(in); ok {
		before, err := term.MakeRaw(int(keyboard.Fd()))
		if err != nil {
			return nil, err
		}
		s.restoreKeys = func() { _ = term.Restore(int(keyboard.Fd()), before) }
		go func() {
			defer quit()
			awaitQuitKey(keyboard)
		}()
	}
	if _, err := io.WriteString(out, enterScreen); err != nil {
		s.restoreKeys()
		return nil, err
	}
	return s, nil
}

func awaitQuitKey(keyboard io.Reader) {
	for key := make([]byte, 1); !bytes.ContainsAny(key, quitKeys); {
		if _, err := keyboard.Read(key); err != nil {
			return
		}
	}
}

func (s *screen) size() window {
	width, height, err := term.GetSize(int(s.out.Fd()))
	if err != nil || width == 0 || height == 0 {
		return window{width: 80, height: 24} // some terminals, such as serial lines, report no size
	}
	return window{width, height}
}

// draw replaces what is shown, in one write and only if it differs. The lines must be escaped.
func (s *screen) draw(lines []string) error {
	size := s.size()
	if size == s.shownIn && slices.Equal(lines, s.shown) {
		return nil
	}
	s.shown, s.shownIn = lines, size
	rows := make([]string, size.height)
	copy(rows, lines)
	_, err := io.WriteString(s.out, cursorHome+eraseLine+strings.Join(rows, "\r\n"+eraseLine))
	return err
}

func (s *screen) close() {
	_, _ = io.WriteString(s.out, leaveScreen)
	s.restoreKeys()
}
