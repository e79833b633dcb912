//go:build browser

package browser

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// patience bounds each wait for something that normally takes a moment.
const patience = 30 * time.Second

// A tab is the one page of a headless Chromium, driven by the DevTools protocol over a
// pair of pipes. Any failure, and any exception in the page, fails the test.
type tab struct {
	t                 *testing.T
	commands, replies *os.File
	reader            *bufio.Reader
	session           string
	lastID            int
}

// openTab starts a Chromium that trusts the given certificates' keys, and loads url.
func openTab(t *testing.T, url string, trusted ...*x509.Certificate) *tab {
	t.Helper()
	var keys []string
	for _, certificate := range trusted {
		sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
		keys = append(keys, base64.StdEncoding.EncodeToString(sum[:]))
	}
	chromium := exec.Command(findChromium(t),
		"--headless", "--remote-debugging-pipe", "--window-size=1100,1200",
		"--user-data-dir="+t.TempDir(), "--ignore-certificate-errors-spki-list="+strings.Join(keys, ","),
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
		"--disable-background-networking", "--disable-component-update",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		chromium.Args = append(chromium.Args, "--no-sandbox") // it refuses to start as root otherwise
	}

	theirCommands, commands, err := os.Pipe()
	must(t, err)
	defer theirCommands.Close()
	replies, theirReplies, err := os.Pipe()
	must(t, err)
	defer theirReplies.Close()
	var log bytes.Buffer
	chromium.ExtraFiles, chromium.Stderr = []*os.File{theirCommands, theirReplies}, &log
	chromium.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, chromium.Start())
	started := false
	t.Cleanup(func() {
		_ = syscall.Kill(-chromium.Process.Pid, syscall.SIGKILL)
		_ = chromium.Wait()
		commands.Close()
		replies.Close()
		if !started {
			t.Logf("Chromium's log:\n%s", &log)
		}
	})

	tab := &tab{t: t, commands: commands, replies: replies, reader: bufio.NewReader(replies)}
	var target struct{ TargetID, SessionID string }
	tab.call("Target.createTarget", params{"url": url}, &target)
	tab.call("Target.attachToTarget", params{"targetId": target.TargetID, "flatten": true}, &target)
	tab.session, started = target.SessionID, true
	tab.call("Runtime.enable", params{}, nil)
	tab.call("Log.enable", params{}, nil)
	tab.await(`location.protocol !== "about:" && document.readyState === "complete"`)
	return tab
}

func findChromium(t *testing.T) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatal("these tests need chromium, chromium-browser or google-chrome on PATH")
	return ""
}

type params map[string]any

// call sends a command, and decodes its result unless that is nil.
func (tab *tab) call(method string, params params, result any) {
	tab.t.Helper()
	tab.lastID++
	command := map[string]any{"id": tab.lastID, "method": method, "params": params}
	if tab.session != "" {
		command["sessionId"] = tab.session
	}
	encoded, err := json.Marshal(command)
	must(tab.t, err)
	_, err = tab.commands.Write(append(encoded, 0))
	must(tab.t, err)

	must(tab.t, tab.replies.SetReadDeadline(time.Now().Add(patience)))
	for {
		encoded, err := tab.reader.ReadBytes(0)
		must(tab.t, err)
		var reply struct {
			ID                    int
			Method                string
			Params, Result, Error json.RawMessage
		}
		must(tab.t, json.Unmarshal(encoded[:len(encoded)-1], &reply))
		switch {
		case reply.Method == "Runtime.exceptionThrown":
			tab.t.Errorf("the page threw %s", reply.Params)
		case reply.Method == "Log.entryAdded":
			tab.t.Logf("the console says %s", reply.Params)
		case reply.ID != tab.lastID:
		case reply.Error != nil:
			tab.t.Fatalf("%s: %s", method, reply.Error)
		default:
			if result != nil {
				must(tab.t, json.Unmarshal(reply.Result, result))
			}
			return
		}
	}
}

func (tab *tab) evaluate(expression string) any {
	tab.t.Helper()
	var outcome struct {
		Result           struct{ Value any }
		ExceptionDetails json.RawMessage
	}
	tab.call("Runtime.evaluate", params{"expression": expression, "returnByValue": true}, &outcome)
	if outcome.ExceptionDetails != nil {
		tab.t.Fatalf("%s threw %s", expression, outcome.ExceptionDetails)
	}
	return outcome.Result.Value
}

// await waits for an expression to be true.
func (tab *tab) await(expression string) {
	tab.t.Helper()
	for deadline := time.Now().Add(patience); tab.evaluate(expression) != true; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			tab.t.Fatalf("still false: %s\nThe page shows:\n%s", expression, tab.evaluate("document.body.innerText"))
		}
	}
}

func (tab *tab) screenshot() []byte {
	tab.t.Helper()
	var png struct{ Data []byte }
	tab.call("Page.captureScreenshot", params{}, &png)
	return png.Data
}
