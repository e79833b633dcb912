package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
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

// The gateway adds its bulk API to these documents, so they are not equal.
func TestIndexesOfTheAPIKeepAllOfTheClusters(t *testing.T) {
	p := asAdmin(t)
	for _, r := range []request{
		getOf("/"),
		getOf("/apis"),
		getOf("/apis").withHeader("Accept", aggregatedDiscovery),
		getOf("/openapi/v2"),
		getOf("/openapi/v3"),
	} {
		eventually(t, func() error {
			want, got := p.direct.do(t, r).expectStatus(t, http.StatusOK), p.gateway.do(t, r).expectStatus(t, http.StatusOK)
			if g, w := got.header.Get("Content-Type"), want.header.Get("Content-Type"); g != w {
				return fmt.Errorf("%s: Content-Type is %q, kube-apiserver's is %q", r, g, w)
			}
			var part, whole any
			must(t, errors.Join(got.checkSource(fromUpstream), json.Unmarshal(want.body, &part), json.Unmarshal(got.body, &whole)))
			return checkContains(r.path+"#", whole, part)
		})
	}
}

// checkContains allows a JSON value more keys and more elements than another, and no other difference.
func checkContains(pointer string, whole, part any) error {
	switch part := part.(type) {
	case map[string]any:
		object, _ := whole.(map[string]any)
		for key, value := range part {
			if err := checkContains(pointer+"/"+key, object[key], value); err != nil {
				return err
			}
		}
	case []any:
		rest, _ := whole.([]any)
		for i, element := range part {
			at := slices.IndexFunc(rest, func(other any) bool { return reflect.DeepEqual(other, element) })
			if at < 0 {
				return fmt.Errorf("%s/%d is missing, changed or out of order", pointer, i)
			}
			rest = rest[at+1:]
		}
	default:
		if whole != part {
			return fmt.Errorf("%s is %v, kube-apiserver's is %v", pointer, whole, part)
		}
	}
	return nil
}
