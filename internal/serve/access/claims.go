package access

import (
	"maps"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
)

// tokenClaims are what a JWT says of itself. They are read only once the cluster has verified it.
type tokenClaims struct {
	jwt.RegisteredClaims
	// Kubernetes is in the tokens that kube-apiserver issues to service accounts.
	Kubernetes struct {
		Namespace      string           `json:"namespace"`
		ServiceAccount *objectReference `json:"serviceaccount"`
		Pod            *objectReference `json:"pod"`
	} `json:"kubernetes.io"`

	// kubernetesKeys are all the keys of that claim, including those that have no field above.
	kubernetesKeys []string
}

type objectReference struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

// A boundObject is one that must exist for a token to be valid.
type boundObject struct {
	resource        schema.GroupVersionResource
	namespace, name string
	uid             types.UID
}

// claimsOf returns empty claims for a token that is not a JWT.
func claimsOf(token string) (claims tokenClaims) {
	parser, untyped := jwt.NewParser(), jwt.MapClaims{}
	if _, _, err := parser.ParseUnverified(token, untyped); err != nil {
		return claims
	}
	if _, _, err := parser.ParseUnverified(token, &claims); err != nil {
		return tokenClaims{}
	}
	private, _ := untyped["kubernetes.io"].(map[string]any)
	claims.kubernetesKeys = slices.Collect(maps.Keys(private))
	return claims
}

// expiry returns zero if the token does not say.
func (c *tokenClaims) expiry() time.Time {
	if c.ExpiresAt == nil {
		return time.Time{}
	}
	return c.ExpiresAt.Time
}

// boundObjects returns the account, and the pod if there is one, of a token that the cluster
// took for u. It returns nil for any other kind of token, such as one that is bound to a Secret.
func (c *tokenClaims) boundObjects(u user.Info) []boundObject {
	namespace, account, pod := c.Kubernetes.Namespace, c.Kubernetes.ServiceAccount, c.Kubernetes.Pod
	if account == nil || !serviceaccount.MatchesUsername(namespace, account.Name, u.GetName()) || string(account.UID) != u.GetUID() {
		return nil
	}
	understood := []string{"namespace", "serviceaccount", "warnafter"}
	objects := []boundObject{{corev1.SchemeGroupVersion.WithResource("serviceaccounts"), namespace, account.Name, account.UID}}
	if pod != nil {
		understood = append(understood, "pod", "node") // the node of a pod need not exist
		objects = append(objects, boundObject{corev1.SchemeGroupVersion.WithResource("pods"), namespace, pod.Name, pod.UID})
	}
	if !sets.New(understood...).HasAll(c.kubernetesKeys...) {
		return nil
	}
	return objects
}
