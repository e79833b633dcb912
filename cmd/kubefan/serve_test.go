package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	logsapi "k8s.io/component-base/logs/api/v1"
)

func TestServeNamesWhatIsWrong(t *testing.T) {
	logsapi.ReapplyHandling = logsapi.ReapplyHandlingIgnoreUnchanged
	dir := t.TempDir()
	t.Setenv("KUBECONFIG", filepath.Join(dir, "absent"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	file := func(name, content string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	// Every case fails before the server would be dialled.
	const config = `
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]
contexts: [{name: c, context: {cluster: c}}]
`
	valid := "--kubeconfig=" + file("valid", config+"current-context: c\n")

	for cause, args := range map[string][]string{
		"give --kubeconfig":       {},
		"absent: no such file":    {"--kubeconfig", filepath.Join(dir, "absent")},
		"broken":                  {"--kubeconfig", file("broken", "clusters: [")},
		"set its current-context": {"--kubeconfig", file("no-context", config)},
		`"prod" does not exist`:   {valid, "--context=prod"},
		"unknown flag: --prot":    {valid, "--prot=1"},
		"--secure-port":           {valid, "--secure-port=70000"},
		"--bind-address":          {valid, "--bind-address=localhost:8443"},
		"--memory-limit":          {valid, "--memory-limit=2GB"},
		"--max-lists must not":    {valid, "--max-lists=-1"},
		"--outage-grace must be":  {valid, "--outage-grace=0"},
		"--cors-allowed-origins":  {valid, "--cors-allowed-origins=https://a.example.com/"},
		"--audit-policy-file":     {valid, "--audit-log-path=-"},
		"policy.yaml":             {valid, "--audit-log-path=-", "--audit-policy-file", file("policy.yaml", "rules: 3")},
		"--tls-private-key-file":  {valid, "--tls-cert-file=tls.crt"},
		"in --cert-dir":           {valid, "--cert-dir", file("not-a-folder", "")},
	} {
		root := newRootCommand()
		root.SetOut(io.Discard)
		root.SetArgs(append([]string{"serve", "--cert-dir", dir}, args...))
		if err := root.ExecuteContext(t.Context()); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("serve %q failed with %q, want it to name %q", args, err, cause)
		}
	}
}
