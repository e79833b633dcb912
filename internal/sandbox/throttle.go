package sandbox

import (
	"context"
	"errors"
	"io"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

// Throttle has API Priority and Fairness refuse every request for a resource that a service
// account makes, and returns once it does. That lasts for a minute, or until lift is called.
func (s *Sandbox) Throttle(ctx context.Context, namespace, account string) (lift func(context.Context) error, _ error) {
	admin, err := kubernetes.NewForConfig(s.Admin())
	if err != nil {
		return nil, err
	}
	levels, schemas := admin.FlowcontrolV1().PriorityLevelConfigurations(), admin.FlowcontrolV1().FlowSchemas()
	meta, all := metav1.ObjectMeta{Name: "throttle-" + namespace + "-" + account}, []string{"*"}
	_, levelErr := levels.Create(ctx, &flowcontrolv1.PriorityLevelConfiguration{ObjectMeta: meta, Spec: flowcontrolv1.PriorityLevelConfigurationSpec{
		Type: flowcontrolv1.PriorityLevelEnablementLimited,
		Limited: &flowcontrolv1.LimitedPriorityLevelConfiguration{
			NominalConcurrencyShares: new(int32(0)), BorrowingLimitPercent: new(int32(0)),
			LimitResponse: flowcontrolv1.LimitResponse{Type: flowcontrolv1.LimitResponseTypeReject},
		},
	}}, metav1.CreateOptions{})
	_, schemaErr := schemas.Create(ctx, &flowcontrolv1.FlowSchema{ObjectMeta: meta, Spec: flowcontrolv1.FlowSchemaSpec{
		PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: meta.Name},
		MatchingPrecedence:         100,
		Rules: []flowcontrolv1.PolicyRulesWithSubjects{{
			Subjects:      []flowcontrolv1.Subject{{Kind: flowcontrolv1.SubjectKindServiceAccount, ServiceAccount: &flowcontrolv1.ServiceAccountSubject{Namespace: namespace, Name: account}}},
			ResourceRules: []flowcontrolv1.ResourcePolicyRule{{Verbs: all, APIGroups: all, Resources: all, Namespaces: all, ClusterScope: true}},
		}},
	}}, metav1.CreateOptions{})
	config, err := s.ServiceAccount(ctx, namespace, account)
	if err := errors.Join(levelErr, schemaErr, err); err != nil {
		return nil, err
	}
	throttled, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}

	// A level with no seats still admits one request at a time, so one that never ends must take that place.
	client, leave := throttled.CoreV1().RESTClient(), func() {}
	err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, startTimeout, true, func(polling context.Context) (bool, error) {
		leave()
		endless, end := io.Pipe()
		leave = func() { _ = end.Close() }
		go throttled.AuthenticationV1().RESTClient().Post().Resource("selfsubjectreviews").Body(endless).Do(ctx)
		time.Sleep(100 * time.Millisecond)
		return apierrors.IsTooManyRequests(client.Get().Resource("namespaces").MaxRetries(0).Do(polling).Error()), nil
	})
	return func(ctx context.Context) error {
		leave()
		return errors.Join(schemas.Delete(ctx, meta.Name, metav1.DeleteOptions{}), levels.Delete(ctx, meta.Name, metav1.DeleteOptions{}))
	}, err
}
