package e2e

import (
	"bytes"
	"net/http"
	"strings"
	"testing"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

// newerCluster plays a cluster with fields that our types lack. It turns a
// config map's binaryData and generateName into fields with other names and
// numbers, of the same length so that no frame changes its size.
var newerCluster = strings.NewReplacer(
	`"binaryData":{"new"`, newJSONField,
	`"generateName":"new-"`, newJSONMetadata,
	"\x1a\x0a\x0a\x03new\x12\x03new", newProtobufField,
	"\x12\x04new-", newProtobufMetadata,
)

const (
	newJSONField        = `"futureData":{"new"`
	newJSONMetadata     = `"futureOption":"new-"`
	newProtobufField    = "\x7a\x0a\x0a\x03new\x12\x03new" // field 15
	newProtobufMetadata = "\x7a\x04new-"
)

func TestUnknownFieldsReachTheClientIntact(t *testing.T) {
	t.Parallel()
	relay := startRelay(t, relayHooks{rewrite: func(_ *http.Request, body []byte) []byte {
		return []byte(newerCluster.Replace(string(body)))
	}})
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: adminOf(relay.server)}})
	p := pair{direct: connect(t, adminOf(relay.server)), gateway: connect(t, g.configFor(cluster.Admin()))}

	for f, unknown := range map[form][]string{
		wholeJSON:        {newJSONField, newJSONMetadata},
		wholeProtobuf:    {newProtobufField, newProtobufMetadata},
		metadataJSON:     {newJSONMetadata},
		metadataProtobuf: {newProtobufMetadata},
	} {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			c := newConfigMaps(t, p)
			live := p.watch(t, watchOf(c.path, version(c.start), "labelSelector=!hidden").in(f), fromMirror)
			object := configMap(c.namespace, "a")
			object.GenerateName, object.BinaryData = "new-", map[string][]byte{"new": []byte("new")}
			create(t, object)

			documents := map[string]document{"added": live.expect(t, "ADDED a")[0].object}
			documents["get"] = p.same(t, getOf(c.path+"/a", anyVersion).in(f), fromMirror).body
			documents["list"] = p.same(t, listOf(c.path, anyVersion).in(f), fromMirror).body
			documents["initial event"] = p.watch(t, streamingListOf(c.path, anyVersion).in(f), fromMirror).sameState(t)[0].object
			documents["consistent initial event"] = p.watch(t, streamingListOf(c.path).in(f), fromMirror).sameState(t)[0].object
			// Here the gateway must write a new resourceVersion into the old bytes.
			patch(t, object, `{"metadata":{"labels":{"hidden":"true"}}}`)
			documents["selector exit"] = live.expect(t, "DELETED a")[0].object

			for name, got := range documents {
				for _, field := range unknown {
					if !bytes.Contains(got, []byte(field)) {
						t.Errorf("%s: %q is missing from %s", name, field, got)
					}
				}
			}
		})
	}
}
