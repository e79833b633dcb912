package reads

import (
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// mediaTypes are all that an upstream may offer. Nothing is encoded with them.
var mediaTypes = serializer.NewCodecFactory(runtime.NewScheme(), serializer.WithSerializer(cbor.NewSerializerInfo))

// annotatedByConversion holds the resources whose metadata-only form cannot be cut
// from the whole one. kube-apiserver takes it from its internal object, and these
// gain annotations on their way from there to the version that is served.
var annotatedByConversion = map[schema.GroupVersionResource]bool{
	{Group: "apps", Version: "v1", Resource: "daemonsets"}:                      true,
	{Group: "autoscaling", Version: "v1", Resource: "horizontalpodautoscalers"}: true,
}

var errNotAcceptable = negotiation.NewNotAcceptableError([]string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf})

// negotiate sets the format that kube-apiserver would choose for a request. It fails
// if that is not one that can be made from stored bytes.
func (q *query) negotiate(r *Request, cannotForward bool) error {
	// If the read cannot be forwarded, the caller's next choice of encoding must do.
	offer := offer{wholeProtobuf: true, metadataProtobuf: true, otherEncodings: !cannotForward}
	if q.resource.Origin != catalog.BuiltIn {
		// The protobuf mirror of a custom resource holds only metadata, and an aggregated API need
		// have no more. To select by another field, take JSON if the caller accepts it.
		offer.wholeProtobuf = false
		offer.metadataProtobuf = q.field == nil || !slices.ContainsFunc(q.field.Requirements(), func(r fields.Requirement) bool {
			return !strings.HasPrefix(r.Field, "metadata.")
		})
	}
	chosen, info, err := negotiation.NegotiateOutputMediaType(r.Request, mediaTypes, offer)
	switch {
	// The routes of built-in resources refuse the wildcard before they negotiate.
	case err != nil || !cannotForward && strings.Contains(r.Header.Get("Accept"), "application/*"):
		return errNotAcceptable
	case info.MediaType == runtime.ContentTypeJSON:
		q.format = wire.Format{Encoding: wire.JSON, Pretty: info.Serializer == info.PrettySerializer}
	case info.MediaType == runtime.ContentTypeProtobuf:
		q.format = wire.Format{Encoding: wire.Protobuf}
	default:
		return errNotAcceptable
	}

	metadataKind := wire.MetadataKind
	if q.verb == verbList {
		metadataKind = wire.MetadataListKind
	}
	switch as := chosen.Convert; {
	case as == nil:
	case as.Kind == wire.TableKind && cannotForward:
		include := metav1.IncludeObjectPolicy(r.URL.Query().Get("includeObject"))
		if problems := validation.ValidateTableOptions(&metav1.TableOptions{IncludeObject: include}); len(problems) > 0 {
			return apierrors.NewBadRequest(problems[0].Error())
		}
		q.table = &tableOptions{version: as.Version, include: include}
	case as.Kind == metadataKind && (cannotForward || !annotatedByConversion[q.resource.GroupVersionResource]):
		q.format.Metadata = as.Version
	default:
		return errNotAcceptable
	}
	return nil
}

// An offer is the set of forms in which a resource is served.
type offer struct{ wholeProtobuf, metadataProtobuf, otherEncodings bool }

func (o offer) AllowsMediaTypeTransform(mimeType, mimeSubType string, as *schema.GroupVersionKind) bool {
	protobuf := mimeType+"/"+mimeSubType == runtime.ContentTypeProtobuf
	switch {
	case !protobuf && mimeSubType != "json" && !o.otherEncodings:
		return false
	case as == nil:
		return !protobuf || o.wholeProtobuf
	case as.GroupVersion() != metav1.SchemeGroupVersion && as.GroupVersion() != metav1beta1.SchemeGroupVersion:
		return false
	case as.Kind == wire.MetadataKind || as.Kind == wire.MetadataListKind:
		return !protobuf || o.metadataProtobuf
	default:
		return as.Kind == wire.TableKind && !protobuf
	}
}

func (offer) AllowsServerVersion(version string) bool {
	return version == metav1.SchemeGroupVersion.Version
}

func (offer) AllowsStreamSchema(schema string) bool { return schema == "watch" }
