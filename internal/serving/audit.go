package serving

import (
	"errors"
	"fmt"

	"k8s.io/apiserver/pkg/audit"
	genericserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"

	"github.com/kubefan/kubefan/internal/server"
)

// newAudit returns the backend that the --audit-* flags ask for, or nil.
func newAudit(options *genericoptions.AuditOptions) (audit.Backend, server.Audit, error) {
	if options == nil {
		return nil, server.Audit{}, nil
	}
	if errs := options.Validate(); len(errs) > 0 {
		return nil, server.Audit{}, errs[0]
	}
	// kube-apiserver would start with half of this, and silently record nothing.
	hasDestination := options.LogOptions.Path != "" || options.WebhookOptions.ConfigFile != ""
	if hasDestination != (options.PolicyFile != "") {
		return nil, server.Audit{}, errors.New("auditing needs both --audit-policy-file and one of --audit-log-path and --audit-webhook-config-file")
	}

	var config genericserver.Config
	if err := options.ApplyTo(&config); err != nil {
		return nil, server.Audit{}, fmt.Errorf("cannot set up auditing: %w", err)
	}
	if config.AuditBackend == nil {
		return nil, server.Audit{}, nil
	}
	return config.AuditBackend, server.Audit{Sink: config.AuditBackend, Policy: config.AuditPolicyRuleEvaluator}, nil
}
