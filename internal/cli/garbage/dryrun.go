package garbage

import (
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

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
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", action, cli.Escape(step.Object.Namespace), cli.Escape(step.Object.String()), cli.Escape(reason))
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
