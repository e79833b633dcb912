package reads

import (
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"

	"github.com/kubefan/kubefan/internal/catalog"
	"github.com/kubefan/kubefan/internal/wire"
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

// negotiate returns the format that kube-apiserver would choose for a request, if
// it is one that can be spliced from stored bytes.
func negotiate(r *http.Request, q *query, field fields.Selector) (wire.Format, bool) {
	offer := offer{wholeProtobuf: true, metadataProtobuf: true}
	if q.resource.Origin == catalog.Custom {
		// The protobuf mirror of a custom resource holds only metadata. To select
		// by another field, take JSON if the caller accepts it.
		offer.wholeProtobuf = false
		offer.metadataProtobuf = field == nil || !slices.ContainsFunc(field.Requirements(), func(r fields.Requirement) bool {
			return !strings.HasPrefix(r.Field, "metadata.")
		})
	}
	// The routes of built-in resources refuse this before they negotiate.
	if strings.Contains(r.Header.Get("Accept"), "application/*") {
		return wire.Format{}, false
	}
	chosen, info, err := negotiation.NegotiateOutputMediaType(r, mediaTypes, offer)
	if err != nil {
		return wire.Format{}, false
	}

	var format wire.Format
	switch info.MediaType {
	case runtime.ContentTypeJSON:
		format = wire.Format{Encoding: wire.JSON, Pretty: info.Serializer == info.PrettySerializer}
	case runtime.ContentTypeProtobuf:
		format = wire.Format{Encoding: wire.Protobuf}
	default:
		return wire.Format{}, false
	}
	if chosen.Convert == nil {
		return format, true
	}
	if annotatedByConversion[q.resource.GroupVersionResource] {
		return wire.Format{}, false
	}
	format.Metadata = chosen.Convert.Version
	if q.verb == verbList {
		return format, chosen.Convert.Kind == wire.MetadataListKind
	}
	return format, chosen.Convert.Kind == wire.MetadataKind
}

// An offer is the set of forms in which a resource is served.
type offer struct{ wholeProtobuf, metadataProtobuf bool }

func (o offer) AllowsMediaTypeTransform(mimeType, mimeSubType string, as *schema.GroupVersionKind) bool {
	protobuf := mimeType+"/"+mimeSubType == runtime.ContentTypeProtobuf
	switch {
	case as == nil:
		return !protobuf || o.wholeProtobuf
	case as.GroupVersion() != metav1.SchemeGroupVersion && as.GroupVersion() != metav1beta1.SchemeGroupVersion:
		return false
	case as.Kind == wire.MetadataKind || as.Kind == wire.MetadataListKind:
		return !protobuf || o.metadataProtobuf
	default:
		return as.Kind == "Table" && !protobuf
	}
}

func (offer) AllowsServerVersion(version string) bool {
	return version == metav1.SchemeGroupVersion.Version
}

func (offer) AllowsStreamSchema(schema string) bool { return schema == "watch" }
