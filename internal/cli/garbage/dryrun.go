package garbage

import (
	"context"
	"io"
	"strings"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/operator/collector"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// DryRun prints what a garbage collector would do now, and why.
func DryRun(ctx context.Context, options collector.Options, out io.Writer, console *cli.Console) error {
	survey, err := takeSurvey(ctx, options, console)
	if err != nil {
		return err
	}
	steps, err := survey.DryRun(ctx)
	if err != nil {
		return err
	}
	if len(steps) == 0 {
		console.Printf("there is nothing to collect")
		return errIfIncomplete(survey)
	}

	table := cli.NewTable(out)
	table.AddRow("ACTION", "NAMESPACE", "OBJECT", "REASON")
	for _, step := range steps {
		action, reason := describeStep(step)
		table.AddRow(action, step.Object.Namespace, step.Object.String(), reason)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	return errIfIncomplete(survey)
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
