// Package reads answers one caller's get, list or watch.
//
// A Delegator decides where the answer comes from: a view, a mirror where that gives what
// kube-apiserver could have given, and otherwise the upstream. The rest of the package
// reads from a feed.Source, and does not know which kind it has. A read of a view.Share is
// a merge of several such reads.
//
// The main hazard is serving something other than what was authorized. So a request is
// parsed once, the same RequestInfo is authorized and served, and whatever this package
// does not understand exactly is forwarded as the caller.
package reads

import (
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	verbGet   = "get"
	verbList  = "list"
	verbWatch = "watch"
)

// A Request is a request with its caller. Its context bounds the answer.
type Request struct {
	*http.Request
	Caller *access.Caller
	Info   *request.RequestInfo
	// View is the view that the request was made in, or nil.
	View view.View
	// Arrived is when the request did. A consistent read reflects the writes before it.
	Arrived time.Time
	// OneOfMany marks a request that comes with many others for the same resource.
	// Together they are worth a mirror and a proof, even if one alone would not be.
	OneOfMany bool
	// Wake is called, and must not block, when a watch may have more to say.
	Wake func()
	// Memory counts what the answer holds.
	Memory *budget.Claim

	// failIfAway gives up on the upstream's answer once that counts as away, since a mirror may still have one.
	failIfAway bool
}

// IsWatch reports whether r is a watch.
func (r *Request) IsWatch() bool { return r.Info.IsResourceRequest && r.Info.Verb == verbWatch }

// IsList reports whether r is a list.
func (r *Request) IsList() bool { return r.Info.IsResourceRequest && r.Info.Verb == verbList }

var requestInfos = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// InfoOf reads a request as kube-apiserver does for its authorizer.
func InfoOf(r *http.Request) (*request.RequestInfo, error) { return requestInfos.NewRequestInfo(r) }

func resourceOf(info *request.RequestInfo) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
}

// An Answer has exactly one of Object, List, Watch, Response and Failure.
type Answer struct {
	// Forwarded is set if no mirror has a part in the answer.
	Forwarded bool
	// Warnings are the values of Warning headers.
	Warnings []string
	// Format is that of Object or List.
	Format wire.Format

	Object *wire.Object
	// List must be released.
	List *List
	// Watch must be stopped.
	Watch *Watch
	// Response is the upstream's answer. Its body must be closed.
	Response *http.Response
	// Failure is the status that the caller is to get.
	Failure error
}
