package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/operator/collector"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// connectTimeout bounds the first request to a cluster.
const connectTimeout = 30 * time.Second

// Connect returns the config of a cluster that has just answered, for a command that would
// otherwise keep trying in silence.
func Connect(ctx context.Context, flags *genericclioptions.ConfigFlags) (*rest.Config, error) {
	config, err := loadConfig(flags)
	if err != nil {
		return nil, err
	}
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := client.RESTClient().Get().AbsPath("/api").Do(ctx).Error(); err != nil {
		return nil, fmt.Errorf("cannot read the API of %s: %w", config.Host, err)
	}
	return config, nil
}

// DryRun prints what a garbage collector would do now, and why.
func DryRun(ctx context.Context, options collector.Options, out io.Writer, console *Console) error {
	survey, err := takeSurvey(ctx, options, console)
	if err != nil {
		return err
	}
	steps, err := survey.Rehearse(ctx)
	if err != nil {
		return err
	}
	if len(steps) == 0 {
		console.Printf("there is nothing to collect")
		return incompleteness(survey)
	}

	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "ACTION\tNAMESPACE\tOBJECT\tREASON")
	for _, step := range steps {
		action, reason := describeStep(step)
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", action, escapeText(step.Object.Namespace), escapeText(step.Object.String()), escapeText(reason))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	return incompleteness(survey)
}

func describeStep(step collector.Step) (action, reason string) {
	switch {
	case step.Action == nil:
		return "keep", step.Err.Error()
	case step.Action.Verb == ownership.Delete:
		return "delete (" + strings.ToLower(string(step.Action.Policy)) + ")", step.Action.Reason
	default:
		return string(step.Action.Verb), step.Action.Reason
	}
}

// takeSurvey tells the console what the survey lacks.
func takeSurvey(ctx context.Context, options collector.Options, console *Console) (*collector.Survey, error) {
	c, err := collector.New(options)
	if err != nil {
		return nil, err
	}
	survey, err := c.Survey(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range survey.Unmatched {
		console.Printf("warning: the server has no resource type %q; see 'kubectl api-resources'", name)
	}
	for _, blind := range survey.BlindSpots {
		console.Printf("%v", blind)
	}
	return survey, nil
}

func incompleteness(survey *collector.Survey) error {
	if len(survey.BlindSpots) > 0 {
		return ErrReported
	}
	return nil
}
