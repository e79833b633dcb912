// Package garbage is kubefan gc --dry-run and kubefan gc graph. Each reads the cluster once, with
// the garbage collector's own code, prints what it found and changes nothing.
package garbage

import (
	"context"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/operator/collector"
)

// takeSurvey reads the cluster once, and tells the user of each resource that it could not find or read.
func takeSurvey(ctx context.Context, options collector.Options, console *cli.Console) (*collector.Survey, error) {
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
	for _, blind := range survey.Unreadable {
		console.Printf("%v", blind)
	}
	return survey, nil
}

// errIfIncomplete makes the command fail if takeSurvey reported a resource that it could not read.
func errIfIncomplete(survey *collector.Survey) error {
	if len(survey.Unreadable) > 0 {
		return cli.ErrReported
	}
	return nil
}
