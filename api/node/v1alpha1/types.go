// Package v1alpha1 holds the wire types of node.kubefan.io, which kubefan node serves.
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// The names by which the API is known.
const (
	GroupName     = "node.kubefan.io"
	Version       = "v1alpha1"
	StatsResource = "stats"
	StatsKind     = "Stats"
)

// Stats is the kubelet's summary of what a node and its pods use. It has the node's name.
type Stats struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	stats.Summary     `json:",inline"`
}

// StatsList holds the Stats of the one node, unless a selector leaves it out.
type StatsList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []Stats `json:"items"`
}
