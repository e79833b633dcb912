package access

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// A review costs the upstream as much as a get, so reviews have a budget. A flow, which is
// one caller as in Caller.Flow, has only a few reviews under way at once, and so cannot crowd out the others.
const (
	reviewsPerSecond = 2000
	reviewsPerFlow   = 16
	// An upstream that is slower than the budget would queue the rest until they time out.
	reviewsAtOnce = 64
	budgetWait    = 30 * time.Second
	// maxQueued bounds a flow's queue. The new tokens of all agents behind one NAT address are one flow.
	maxQueued = 30_000
)

// These are the 429s of a review that the gateway has not got round to.
var (
	errQueueFull = apierrors.NewTooManyRequests(fmt.Sprintf("kubefan has %d reviews waiting for this caller or address, which is its limit", maxQueued), 1)
	errQueueSlow = apierrors.NewTooManyRequests(fmt.Sprintf("a review has waited %v in kubefan's queue, which is its limit", budgetWait), 1)
)

var errMayNotReview = apierrors.NewServiceUnavailable("kubefan may not create TokenReviews and SubjectAccessReviews; bind its account to the ClusterRole system:auth-delegator")

var errReviewThrottled = apierrors.NewTooManyRequests("the cluster is too busy to review this request for kubefan; try again", 1)

// An awayError is the 503 of a review that failed because the upstream is away. Only then
// may an earlier decision stand in for it. An upstream that is there can decide for itself.
type awayError struct{ *apierrors.StatusError }

func (e awayError) Unwrap() error { return e.StatusError }

func away(cause error) error { return awayError{unavailable(cause)} }

func unavailable(cause error) *apierrors.StatusError {
	status, _ := errors.AsType[*apierrors.StatusError](upstream.Unavailable(cause))
	return status
}

func isAway(err error) bool {
	_, is := errors.AsType[awayError](err)
	return is
}

// A webhookError is the 503 of a review that the cluster could not decide, as when a webhook is
// down. It could not decide the caller's own request either.
type webhookError struct{ *apierrors.StatusError }

func (e webhookError) Unwrap() error { return e.StatusError }

func isWebhookDown(err error) bool {
	_, is := errors.AsType[webhookError](err)
	return is
}

var errDeniedWhileStarting = away(errors.New("it refused a review while it was not ready"))

// A reviewer asks the cluster about tokens and access.
type reviewer struct {
	upstream         *upstream.Client
	budget           *rate.Limiter
	inFlight         *semaphore.Weighted
	tokens, accesses reviewKind
	maxQueued        int
	progress         upstream.Progress
	forwards         bool // whether the upstream can be left to decide a request

	mu    sync.Mutex // guards flows
	flows map[string]*flowQueue
}

// A reviewKind is one of the two resources that are created to ask the cluster.
type reviewKind struct {
	client   rest.Interface
	resource string
	sent     atomic.Int64
}

type flowQueue struct {
	turns   chan struct{}
	members int
}

func newReviewer(client *upstream.Client, cluster kubernetes.Interface, forwards bool) *reviewer {
	return &reviewer{
		upstream:  client,
		forwards:  forwards,
		maxQueued: maxQueued,
		budget:    rate.NewLimiter(reviewsPerSecond, reviewsPerSecond),
		tokens:    reviewKind{client: cluster.AuthenticationV1().RESTClient(), resource: "tokenreviews"},
		accesses:  reviewKind{client: cluster.AuthorizationV1().RESTClient(), resource: "subjectaccessreviews"},
		inFlight:  semaphore.NewWeighted(reviewsAtOnce),
		flows:     map[string]*flowQueue{},
	}
}

// webhookFailure matches the status.error of a TokenReview whose webhook gave no verdict. That
// field also has the reasons why a token is invalid, and only the wording tells them apart. These
// are the words of net/http, and of client-go for a 429 or 5xx.
var webhookFailure = regexp.MustCompile(`Post "|context deadline exceeded|an error on the server|the server (is currently unable|was unable|has received too many)`)

// accepts asks the upstream itself about a token, within the budget.
func (r *reviewer) accepts(ctx context.Context, flow, token string) (bool, error) {
	done, err := r.awaitTurn(ctx, flow)
	if err != nil {
		return false, err
	}
	defer done()
	accepted, err := r.upstream.Accepts(ctx, token)
	if err != nil {
		return false, upstream.Unavailable(err)
	}
	return accepted, nil
}

// token returns whom a token names. Its only 401 means that the token is invalid.
func (r *reviewer) token(ctx context.Context, flow, token string) (user.Info, error) {
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	if err := r.create(ctx, flow, &r.tokens, review); err != nil {
		return nil, err
	}
	u := review.Status.User
	switch {
	case review.Status.Authenticated && u.Username != "":
	case webhookFailure.MatchString(review.Status.Error):
		return nil, webhookError{unavailable(errors.New("its authentication webhook is not answering"))}
	default:
		return nil, errUnauthorized
	}
	extra := make(map[string][]string, len(u.Extra))
	for key, values := range u.Extra {
		extra[key] = values
	}
	return &user.DefaultInfo{Name: u.Username, UID: u.UID, Groups: u.Groups, Extra: extra}, nil
}

// access asks whether attributes are allowed. Their selectors, if they have any,
// are those of info.
func (r *reviewer) access(ctx context.Context, flow string, a authorizer.Attributes, info *request.RequestInfo) (allowed bool, reason string, err error) {
	u := a.GetUser()
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: u.GetName(), UID: u.GetUID(), Groups: u.GetGroups(), Extra: map[string]authorizationv1.ExtraValue{},
	}}
	for key, values := range u.GetExtra() {
		review.Spec.Extra[key] = values
	}
	if a.IsResourceRequest() {
		review.Spec.ResourceAttributes = resourceAttributes(a, info)
	} else {
		review.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: a.GetVerb(), Path: a.GetPath()}
	}

	if err := r.create(ctx, flow, &r.accesses, review); err != nil {
		return false, "", err
	}
	// A webhook that is down denies too, if its failurePolicy is Deny.
	if status := review.Status; !status.Allowed && status.EvaluationError != "" {
		return false, "", webhookError{unavailable(fmt.Errorf("its authorizer failed: %s", status.EvaluationError))}
	}
	return review.Status.Allowed, review.Status.Reason, nil
}

func resourceAttributes(a authorizer.Attributes, info *request.RequestInfo) *authorizationv1.ResourceAttributes {
	attributes := &authorizationv1.ResourceAttributes{
		Verb: a.GetVerb(), Group: a.GetAPIGroup(), Version: a.GetAPIVersion(),
		Resource: a.GetResource(), Subresource: a.GetSubresource(), Namespace: a.GetNamespace(), Name: a.GetName(),
	}
	// Sent raw, the cluster parses them just as it would have in the request itself.
	if requirements, _ := a.GetFieldSelector(); len(requirements) > 0 {
		attributes.FieldSelector = &authorizationv1.FieldSelectorAttributes{RawSelector: info.FieldSelector}
	}
	if requirements, _ := a.GetLabelSelector(); len(requirements) > 0 {
		attributes.LabelSelector = &authorizationv1.LabelSelectorAttributes{RawSelector: info.LabelSelector}
	}
	return attributes
}

// create sends a review within the budget and reads the answer back into it. It
// fails only with a 429 or 503, since a refusal of the gateway is not the caller's.
func (r *reviewer) create(ctx context.Context, flow string, kind *reviewKind, review runtime.Object) error {
	done, err := r.awaitTurn(ctx, flow)
	if err != nil {
		return err
	}
	defer done()

	kind.sent.Add(1)
	// At a high verbosity client-go logs bodies, and that of a TokenReview is a token.
	limited, cancel := context.WithTimeout(klog.NewContext(ctx, logr.Discard()), upstream.RequestTimeout)
	defer cancel()
	// client-go would retry a 429 until the time is up, and that would look like an outage.
	ended := r.progress.Sent()
	err = kind.client.Post().Resource(kind.resource).MaxRetries(0).Body(review).Do(limited).Into(review)
	ended(err)
	// A review can time out in the queues of a server that is there.
	mayBeQueued := r.forwards && errors.Is(err, context.DeadlineExceeded)
	switch r.upstream.Observe(err); {
	case err == nil:
		return nil
	case upstream.IsOutage(err) && !mayBeQueued || !r.upstream.Ready():
		return away(err)
	case apierrors.IsForbidden(err):
		return errMayNotReview
	case apierrors.IsTooManyRequests(err):
		return errReviewThrottled
	}
	return upstream.Unavailable(err)
}

func (r *reviewer) awaitTurn(ctx context.Context, flow string) (done func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, budgetWait)
	defer cancel()

	queue := r.join(flow)
	if queue == nil {
		return nil, errQueueFull
	}
	select {
	case queue.turns <- struct{}{}:
	case <-ctx.Done():
		r.leave(flow)
		return nil, errQueueSlow
	}
	endTurn := func() {
		<-queue.turns
		r.leave(flow)
	}
	if r.inFlight.Acquire(ctx, 1) != nil {
		endTurn()
		return nil, errQueueSlow
	}
	done = func() {
		r.inFlight.Release(1)
		endTurn()
	}
	if err = r.upstream.Away(); err != nil {
		err = away(err)
	} else if r.budget.Wait(ctx) != nil {
		err = errQueueSlow
	}
	if err != nil {
		done()
		return nil, err
	}
	return done, nil
}

// join returns nil if the queue is full.
func (r *reviewer) join(flow string) *flowQueue {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.flows[flow] == nil {
		r.flows[flow] = &flowQueue{turns: make(chan struct{}, reviewsPerFlow)}
	}
	if r.flows[flow].members >= r.maxQueued {
		return nil
	}
	r.flows[flow].members++
	return r.flows[flow]
}

func (r *reviewer) leave(flow string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.flows[flow].members--; r.flows[flow].members == 0 {
		delete(r.flows, flow)
	}
}
