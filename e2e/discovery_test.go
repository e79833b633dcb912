package e2e

import (
	"net/http"
	"testing"
)

const aggregatedDiscovery = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

func TestDiscoveryAndOpenAPIAreForwarded(t *testing.T) {
	p := asAdmin(t)
	for _, r := range []request{
		getOf("/version"),
		getOf("/api"),
		getOf("/api").withHeader("Accept", aggregatedDiscovery),
		getOf("/api/v1"),
		getOf("/apis/apps"),
		getOf("/apis/apps/v1").in(wholeProtobuf),
		getOf("/apis/fixtures.example.com/v1"),
		getOf("/openapi/v3/apis/fixtures.example.com/v1"),
		getOf("/.well-known/openid-configuration"),
	} {
		p.eventuallySame(t, r, fromUpstream, http.StatusOK)
	}

	const batch = "/openapi/v3/apis/batch/v1"
	tag := p.same(t, getOf(batch), fromUpstream).header.Get("Etag")
	p.same(t, getOf(batch).withHeader("If-None-Match", tag), fromUpstream).expectStatus(t, http.StatusNotModified)
	p.same(t, getOf(batch, "hash=outdated"), fromUpstream).expectStatus(t, http.StatusMovedPermanently)
}

func TestIndexesOfTheAPIAreTheClustersWithTheBulkAPIAdded(t *testing.T) {
	p := asAdmin(t)
	for _, d := range serverDocuments() {
		p.sameButForBulk(t, d)
	}
}
