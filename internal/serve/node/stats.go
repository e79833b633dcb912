package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	nodev1alpha1 "github.com/kubefan/kubefan/api/node/v1alpha1"
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
)

const (
	nodeAPIVersion = nodev1alpha1.GroupName + "/" + nodev1alpha1.Version
	statsPath      = "/apis/" + nodeAPIVersion + "/" + nodev1alpha1.StatsResource

	summaryTimeout = time.Minute
	maxSummarySize = 32 << 20
)

var statsResource = schema.GroupResource{Group: nodev1alpha1.GroupName, Resource: nodev1alpha1.StatsResource}

// isStats matches the route whole. RequestInfo also reads paths that kube-apiserver does not
// serve, such as statistics in a namespace, which its administrator would be allowed.
func isStats(r *reads.Request) bool {
	return r.URL.Path == statsPath || r.Info.Verb == "get" && r.URL.Path == statsPath+"/"+r.Info.Name
}

// rawStats is nodev1alpha1.Stats with the kubelet's own bytes.
type rawStats struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	summary           `json:",inline"`
}

func (n *Node) serveStats(w *routes.Response, r *reads.Request) error {
	token, err := n.tokenForKubelet(r)
	if err != nil {
		return err
	}
	if r.IsWatch() {
		return apierrors.NewMethodNotSupported(statsResource, r.Info.Verb)
	}
	selected, err := n.selectsStats(r)
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}

	list := listOf[rawStats]{TypeMeta: metav1.TypeMeta{APIVersion: nodeAPIVersion, Kind: nodev1alpha1.StatsKind + "List"}, Items: []rawStats{}}
	if selected {
		fetched, err := n.kubelet.fetchSummary(r.Context(), token, n.options.Name)
		if err != nil {
			return err
		}
		list.Items = append(list.Items, rawStats{
			metav1.TypeMeta{APIVersion: nodeAPIVersion, Kind: nodev1alpha1.StatsKind},
			metav1.ObjectMeta{Name: n.options.Name, CreationTimestamp: metav1.Now()},
			fetched,
		})
	}
	var answer any = list
	if !r.IsList() {
		if !selected {
			return apierrors.NewNotFound(statsResource, r.Info.Name)
		}
		answer = list.Items[0]
	}
	w.Describe(r, &reads.Answer{Forwarded: true})
	w.Header().Set("Cache-Control", routes.NoCache)
	responsewriters.WriteRawJSON(http.StatusOK, answer, w)
	return nil
}

// selectsStats reports whether a get or list is of the one object, which has no labels.
func (n *Node) selectsStats(r *reads.Request) (bool, error) {
	if !r.IsList() {
		return r.Info.Name == n.options.Name, nil
	}
	query := r.URL.Query()
	label, labelErr := labels.Parse(query.Get("labelSelector"))
	field, fieldErr := fields.ParseSelector(query.Get("fieldSelector"))
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return false, err
	}
	selection, err := selector.New(selector.MetadataOnly, "", label, field)
	return err == nil && selection.Matches(&selector.Attributes{Name: n.options.Name}), err
}

// A summary is /stats/summary as the kubelet wrote it, so that newer fields survive.
type summary struct {
	Node json.RawMessage `json:"node"`
	Pods json.RawMessage `json:"pods"`
}

// fetchSummary returns the statistics of the kubelet, which must be that of the node.
func (c *kubeletClient) fetchSummary(ctx context.Context, token, node string) (s summary, _ error) {
	ctx, cancel := context.WithTimeout(ctx, summaryTimeout)
	defer cancel()
	body, err := c.get(ctx, token, "/stats/summary", nil, statsResource, node)
	if err != nil {
		return s, err
	}
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(io.LimitReader(body, maxSummarySize)).Decode(&s); err != nil {
		return s, kubeletUnavailable(err)
	}
	if theirs := gjson.GetBytes(s.Node, "nodeName").Str; theirs != node {
		return s, kubeletUnavailable(fmt.Errorf("--kubelet-url is not the kubelet of %s", node))
	}
	return s, nil
}
