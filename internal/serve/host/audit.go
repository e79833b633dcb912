package host

import (
	"errors"
	"fmt"

	"k8s.io/apiserver/pkg/audit"
	genericserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"

	"github.com/kubefan/kubefan/internal/serve/routes"
)

// newAudit returns the backend that the --audit-* flags ask for, or nil.
func newAudit(options *genericoptions.AuditOptions) (audit.Backend, routes.Audit, error) {
	if options == nil {
		return nil, routes.Audit{}, nil
	}
	if errs := options.Validate(); len(errs) > 0 {
		return nil, routes.Audit{}, errs[0]
	}
	// kube-apiserver would start with half of this, and silently record nothing.
	hasDestination := options.LogOptions.Path != "" || options.WebhookOptions.ConfigFile != ""
	if hasDestination != (options.PolicyFile != "") {
		return nil, routes.Audit{}, errors.New("auditing needs both --audit-policy-file and one of --audit-log-path and --audit-webhook-config-file")
	}

	var config genericserver.Config
	if err := options.ApplyTo(&config); err != nil {
		return nil, routes.Audit{}, fmt.Errorf("cannot set up auditing: %w", err)
	}
	if config.AuditBackend == nil {
		return nil, routes.Audit{}, nil
	}
	return config.AuditBackend, routes.Audit{Sink: config.AuditBackend, Policy: config.AuditPolicyRuleEvaluator}, nil
}
