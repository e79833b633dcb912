package upstream

import (
	"testing"
	"testing/synctest"

	"github.com/kubefan/kubefan/internal/testkit/fake"
)

// withClient runs a test in a bubble.
func withClient(t *testing.T, test func(*testing.T, *fake.Server, *Client)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server := fake.New(t)
		client, err := NewClient(server.Config())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		test(t, server, client)
	})
}
