package node

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/apidocs"
)

// documents describe what is served at the moment. They are made when first asked for.
type documents struct {
	version version.Info
	copies  copies
	kubelet bool

	mu        sync.Mutex // guards the fields below
	described []resource
	docs      *apidocs.Docs
}

func (d *documents) handler(path string) http.Handler {
	if strings.TrimSuffix(path, "/") == "/version" {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			responsewriters.WriteRawJSON(http.StatusOK, d.version, w)
		})
	}
	served := slices.DeleteFunc(slices.Clone(inView), func(r resource) bool { return !d.copies.serves(r.name()) })
	if served = append(served, logs); d.kubelet {
		served = append(served, stats)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.docs == nil || !slices.EqualFunc(served, d.described, func(a, b resource) bool { return a.Name == b.Name }) {
		d.described, d.docs = served, apidocs.New(describe(served))
	}
	return d.docs.Handler(path)
}

func describe(resources []resource) apidocs.API {
	api := apidocs.API{
		Title: "kubefan node", Types: ownTypes, Groups: []apidocs.Group{{GroupVersion: core}},
		OtherPaths: []string{status.MetricsPath, "/livez", "/readyz", "/version"},
	}
	for _, r := range resources {
		i := slices.IndexFunc(api.Groups, func(g apidocs.Group) bool { return g.GroupVersion == r.version })
		if i < 0 {
			i, api.Groups = len(api.Groups), append(api.Groups, apidocs.Group{GroupVersion: r.version})
		}
		api.Groups[i].Resources = append(api.Groups[i].Resources, r.Resource)
	}
	return api
}
