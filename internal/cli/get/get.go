package get

import (
	"context"

	"github.com/kubefan/kubefan/internal/cli"
)

// Run prints the objects that o names. If it cannot read them all, it prints the
// rest, says what is missing and returns cli.ErrReported.
func Run(ctx context.Context, o Options) error {
	c, err := newCommand(ctx, o, false)
	if err != nil {
		return err
	}
	defer c.client.Close()

	results, err := readAll(ctx, c.client, c.queries)
	if err != nil {
		return err
	}
	var objects []object
	for _, result := range results {
		objects = append(objects, result.objects...)
	}
	// As in kubectl, one named object is printed by itself and anything else as a List.
	if len(c.queries) == 1 && c.queries[0].Name != "" {
		err = c.printer.printEach(added(objects))
	} else {
		err = c.printer.printList(objects)
	}
	if err != nil {
		return err
	}

	// Failures come last, where a long output does not scroll them away.
	for i, result := range results {
		if result.err != nil {
			c.reportFailure(c.queries[i], result.err)
			err = cli.ErrReported
		}
	}
	if err == nil && len(objects) == 0 && c.printer.tables != nil {
		c.console.Printf("found no objects")
	}
	return err
}
