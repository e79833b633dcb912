// Package webhook is the mutating admission webhook that points labelled pods at the gateway, with
// the code of kubefan inject.
//
// It never refuses a pod. Whatever goes wrong, the pod is admitted as it is, with a warning, and
// talks to kube-apiserver.
//
// kube-apiserver presents no credential to a webhook unless it is configured to, so anybody may
// call this one. It therefore writes nothing to the cluster, and bounds what callers can make it
// hold in memory and ask upstream.
package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/inject"
	"github.com/kubefan/kubefan/internal/kube/install"
)

// PathPrefix is followed by the label of the pod's namespace, which the chart's selectors have
// matched, or by "pod" for a pod with a label of its own.
const PathPrefix = "/kubefan/inject/"

const (
	// timeout leaves time to answer within the 3 s that the chart has kube-apiserver wait.
	timeout = 2 * time.Second
	// maxReviewSize is that of one request, and maxUnderWay that of all that are being worked on.
	maxReviewSize = 1 << 20
	maxUnderWay   = 2 << 20
)

// A Webhook answers AdmissionReviews of new pods. It is safe for concurrent use.
type Webhook struct {
	cluster  *cluster
	underWay *semaphore.Weighted
}

// New returns the webhook of the gateway that is published under that name. It does not contact the cluster.
func New(config *rest.Config, name types.NamespacedName) (*Webhook, error) {
	cluster, err := newCluster(config, name)
	return &Webhook{cluster: cluster, underWay: semaphore.NewWeighted(maxUnderWay)}, err
}

func (h *Webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	size := r.ContentLength
	if r.Method != http.MethodPost || size <= 0 || size > maxReviewSize {
		http.Error(w, "expected a POST of an AdmissionReview, with a Content-Length of at most 1 MiB", http.StatusBadRequest)
		return
	}
	if h.underWay.Acquire(ctx, size) != nil {
		http.Error(w, "too many reviews are under way", http.StatusTooManyRequests)
		return
	}
	defer h.underWay.Release(size)
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(timeout)) // both protocols support deadlines
	_ = connection.SetWriteDeadline(time.Now().Add(2 * timeout))

	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "expected an AdmissionReview", http.StatusBadRequest)
		return
	}
	response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	if err := h.admit(ctx, review.Request, install.Mode(strings.TrimPrefix(r.URL.Path, PathPrefix)), response); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot point a pod at the gateway", "namespace", review.Request.Namespace)
		response.Warnings = []string{"the pod is left as it is: " + err.Error()}
	}
	for i, warning := range response.Warnings {
		response.Warnings[i] = "kubefan: " + warning
	}
	responsewriters.WriteRawJSON(http.StatusOK, admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}, w)
}

// admit fills in the patch and the warnings of a response. After an error there is no patch.
func (h *Webhook) admit(ctx context.Context, request *admissionv1.AdmissionRequest, ofNamespace install.Mode, response *admissionv1.AdmissionResponse) error {
	if request.Operation != admissionv1.Create || request.Kind != (metav1.GroupVersionKind{Version: "v1", Kind: "Pod"}) {
		return nil
	}
	if len(validation.IsDNS1123Label(request.Namespace)) > 0 {
		return errors.New("it has no valid namespace")
	}
	gateway, err := h.cluster.gateway(ctx)
	if err != nil {
		return err
	}
	policies, err := h.cluster.networkPolicies(ctx, request.Namespace)
	if err != nil {
		return fmt.Errorf("cannot tell whether a NetworkPolicy would keep it from the gateway: %w", err)
	}
	admitted, err := gateway.Admit(inject.Pod{JSON: request.Object.Raw, Namespace: request.Namespace, NamespaceMode: ofNamespace}, policies)
	if response.Warnings = admitted.Warnings; err != nil || admitted.JSON == nil {
		return err
	}
	if account := admitted.NodeViewAccount; account != "" {
		response.Warnings = append(response.Warnings, h.checkNodeViewRole(ctx, request.Namespace, account)...)
	}
	operations, err := jsonpatch.CreatePatch(request.Object.Raw, admitted.JSON)
	if err != nil || len(operations) == 0 {
		return err
	}
	if response.Patch, err = json.Marshal(operations); err == nil {
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	}
	return err
}

// checkNodeViewRole returns a warning unless the account has the chart's role, or one like it.
func (h *Webhook) checkNodeViewRole(ctx context.Context, namespace, account string) []string {
	role := h.cluster.name.Name + "-node-view"
	switch allowed, err := h.cluster.mayReadOwnNode(ctx, namespace, account); {
	case err != nil:
		return []string{fmt.Sprintf("cannot tell whether the account %s/%s has the ClusterRole %s: %v", namespace, account, role, err)}
	case !allowed:
		return []string{fmt.Sprintf("the account %[1]s/%[2]s lacks the role for its node's view; run: kubectl create clusterrolebinding %[3]s:%[1]s:%[2]s --clusterrole=%[3]s --serviceaccount=%[1]s:%[2]s",
			namespace, account, role)}
	}
	return nil
}
