package node

import (
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/serve/host"
)

func TestNewNamesWhatIsWrong(t *testing.T) {
	const kubelet = "https://127.0.0.1:1" // New dials nothing
	absent := filepath.Join(t.TempDir(), "absent")
	for cause, options := range map[string]Options{
		"--node-name must":            {},
		"is not the name of a node":   {Name: "a/b"},
		`resourceclaims, not "cm"`:    {Name: "a", Resources: []string{"pods", "cm"}},
		"must be https":               {Name: "a", KubeletURL: "http://127.0.0.1:1", KubeletCAFile: absent},
		`not "` + kubelet + `/stats`:  {Name: "a", KubeletURL: kubelet + "/stats", KubeletCAFile: absent},
		"needs --kubelet-certificate": {Name: "a", KubeletURL: kubelet},
		"absent: no such file":        {Name: "a", KubeletURL: kubelet, KubeletCAFile: absent},
		"without --kubelet-url":       {Name: "a", KubeletCAFile: absent},
		"--client-ca-file":            {Name: "a", Options: host.Options{ClientCAFile: absent}},
	} {
		options.Upstream, options.CertDir = &rest.Config{Host: kubelet}, t.TempDir()
		if _, err := New(t.Context(), options); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("New failed with %q, want it to name %q", err, cause)
		}
	}
}
