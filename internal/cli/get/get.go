package get

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubefan/kubefan/internal/cli"
)

// Run prints the objects that o names. If it cannot read them all, it prints the
// rest, says what is missing and returns cli.ErrReported.
func Run(ctx context.Context, o Options) error {
	s, err := open(ctx, o, false)
	if err != nil {
		return err
	}
	defer s.client.Close()

	snapshots, err := readAll(ctx, s.client, s.subjects)
	if err != nil {
		return err
	}
	var objects []*unstructured.Unstructured
	for _, snapshot := range snapshots {
		objects = append(objects, snapshot.objects...)
	}
	if len(s.subjects) == 1 && s.subjects[0].Name != "" {
		err = s.printer.printEach(added(objects))
	} else {
		err = s.printer.printList(objects)
	}
	if err != nil {
		return err
	}

	// Failures come last, where a long output does not scroll them away.
	for i, snapshot := range snapshots {
		if snapshot.err != nil {
			s.explain(s.subjects[i], snapshot.err)
			err = cli.ErrReported
		}
	}
	if err == nil && len(objects) == 0 && o.Output == "" {
		s.console.Printf("found no objects")
	}
	return err
}
