package get

import (
	"context"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/kubefan/kubefan/internal/cli"
)

// CompleteArgument returns the kinds or names that may follow o.Args and start with typed. It
// reports no errors, as a shell has nowhere to show them.
func CompleteArgument(ctx context.Context, o Options, typed string) []string {
	head, last := splitLast(typed)
	if kind, _, named := strings.Cut(last, "/"); named {
		return matching(typed, head+kind+"/", objectNames(ctx, o, kind))
	}
	if len(o.Args) > 0 && !strings.Contains(o.Args[0], "/") {
		return matching(typed, "", objectNames(ctx, o, o.Args[0]))
	}
	return matching(typed, head, resourceNames(ctx, o))
}

// CompleteNamespace returns the values of --namespace that start with typed.
func CompleteNamespace(ctx context.Context, o Options, typed string) []string {
	head, _ := splitLast(typed)
	o.Namespaces, o.LabelSelector, o.FieldSelector = nil, "", ""
	return matching(typed, head, objectNames(ctx, o, "namespaces"))
}

// splitLast splits a list after its last comma.
func splitLast(list string) (head, last string) {
	at := strings.LastIndex(list, ",") + 1
	return list[:at], list[at:]
}

// matching puts head before each word, and returns those that then start with typed. It leaves
// out words with control characters, since a shell would print them raw.
func matching(typed, head string, words []string) (matches []string) {
	for _, word := range words {
		if strings.HasPrefix(head+word, typed) && !strings.ContainsFunc(word, cli.IsControl) {
			matches = append(matches, head+word)
		}
	}
	slices.Sort(matches)
	return slices.Compact(matches)
}

func objectNames(ctx context.Context, o Options, kinds string) (names []string) {
	o.Args, o.Output, o.Console = []string{kinds}, "", cli.NewConsole("", io.Discard)
	c, err := newCommand(ctx, o, false)
	if err != nil {
		return nil
	}
	defer c.client.Close()
	results, _ := readAll(ctx, c.client, c.queries)
	for _, result := range results {
		for _, object := range result.objects {
			names = append(names, object.GetName())
		}
	}
	return names
}

func resourceNames(ctx context.Context, o Options) (names []string) {
	if _, err := cli.LoadConfig(o.Connection); err != nil {
		return nil
	}
	kinds, err := newKindResolver(ctx, o.Connection, cli.NewConsole("", io.Discard))
	if err != nil {
		return nil
	}
	lists, _ := kinds.discovery.ServerPreferredResourcesWithContext(ctx) // offer the rest if some groups are unavailable
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list"}}, lists) {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, resource := range list.APIResources {
			names = append(names, version.WithResource(resource.Name).GroupResource().String())
		}
	}
	return names
}
