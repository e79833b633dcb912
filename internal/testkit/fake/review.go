package fake

import (
	"fmt"
	"io"
	"net/http"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes/scheme"
)

// An Authorizer answers a SubjectAccessReview. It must not block, nor call the server.
type Authorizer func(authorizationv1.SubjectAccessReviewSpec) authorizationv1.SubjectAccessReviewStatus

// SetAuthorizer replaces the authorizer.
func (s *Server) SetAuthorizer(a Authorizer) { s.edit(func() { s.authorizer = a }) }

// Allow allows every review, for this reason.
func (s *Server) Allow(reason string) {
	s.SetAuthorizer(func(authorizationv1.SubjectAccessReviewSpec) authorizationv1.SubjectAccessReviewStatus {
		return authorizationv1.SubjectAccessReviewStatus{Allowed: true, Reason: reason}
	})
}

// AllowIf allows some reviews of requests for resources, and gives no reason.
func (s *Server) AllowIf(allowed func(*authorizationv1.ResourceAttributes) bool) {
	s.SetAuthorizer(func(spec authorizationv1.SubjectAccessReviewSpec) authorizationv1.SubjectAccessReviewStatus {
		return authorizationv1.SubjectAccessReviewStatus{Allowed: spec.ResourceAttributes != nil && allowed(spec.ResourceAttributes)}
	})
}

// Deny allows no review.
func (s *Server) Deny() { s.AllowIf(func(*authorizationv1.ResourceAttributes) bool { return false }) }

// ByBinding returns the reason that the RBAC authorizer gives for a ClusterRoleBinding.
func ByBinding(name string) string {
	return fmt.Sprintf(`RBAC: allowed by ClusterRoleBinding %q of ClusterRole "some-role" to Group "some-group"`, name)
}

// AddWebhookAuthorizer makes each SelfSubjectRulesReview incomplete, as a webhook does.
func (s *Server) AddWebhookAuthorizer() { s.edit(func() { s.webhook = true }) }

// SetToken says whom a token names. With no name, the token is invalid.
func (s *Server) SetToken(token string, u authenticationv1.UserInfo) {
	s.edit(func() { s.tokens[token] = u })
}

// User returns a user who is in these groups.
func User(name string, groups ...string) authenticationv1.UserInfo {
	return authenticationv1.UserInfo{Username: name, Groups: groups}
}

// PodUser returns whom the token of a Pod names. Its service account is Meta("agent").
func PodUser(pod, node string) authenticationv1.UserInfo {
	account := Meta("agent")
	return authenticationv1.UserInfo{
		Username: serviceaccount.MakeUsername(account.Namespace, account.Name), UID: string(account.UID),
		Groups: serviceaccount.MakeGroupNames(account.Namespace),
		Extra: map[string]authenticationv1.ExtraValue{
			serviceaccount.PodNameKey: {pod}, serviceaccount.PodUIDKey: {string(Meta(pod).UID)}, serviceaccount.NodeNameKey: {node},
		},
	}
}

func (s *Server) review(r *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	o, kind, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		return nil, err
	}
	switch review := o.(type) {
	case *authenticationv1.TokenReview:
		u := s.tokens[review.Spec.Token]
		review.Status = authenticationv1.TokenReviewStatus{Authenticated: u.Username != "", User: u}
	case *authorizationv1.SubjectAccessReview:
		review.Status = s.authorizer(review.Spec)
	case *authorizationv1.SelfSubjectRulesReview:
		review.Status.Incomplete = s.webhook
	}
	o.GetObjectKind().SetGroupVersionKind(*kind)
	return inProtobuf.respond(o), nil
}
