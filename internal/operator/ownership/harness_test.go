package ownership

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubefan/kubefan/internal/kube/catalog"
)

const (
	background = metav1.DeletePropagationBackground
	foreground = metav1.DeletePropagationForeground
	orphan     = metav1.DeletePropagationOrphan
)

var (
	configMaps = newResource("", "configmaps", "ConfigMap", true)
	widgets    = newResource("example.com", "widgets", "Widget", true)
	nodes      = newResource("", "nodes", "Node", false)
)

func newResource(group, plural, kind string, namespaced bool) *catalog.Resource {
	return &catalog.Resource{
		GroupVersionResource: schema.GroupVersionResource{Group: group, Version: "v1", Resource: plural},
		Kind:                 kind, Namespaced: namespaced,
	}
}

// object makes an Object from a description such as "a b c! +orphan terminating". The first
// word is its name, which is also its UID. It is a ConfigMap in the namespace "default",
// unless the name begins with "node" or "widget". The other words are:
//
//	b            an owner reference to b
//	b!           the same, with blockOwnerDeletion
//	+name        a finalizer
//	@name        the namespace
//	terminating  a deletionTimestamp
//	orphaning    short for "terminating +orphan"
//	foreground   short for "terminating +foregroundDeletion"
func object(description string) *Object {
	words := strings.Fields(description)
	o := &Object{Key: keyOf(words[0]), Name: words[0]}
	if o.Resource.Namespaced {
		o.Namespace = "default"
	}
	for _, word := range words[1:] {
		switch {
		case word == "terminating":
			o.Terminating = true
		case word == "orphaning":
			o.Terminating, o.Finalizers = true, append(o.Finalizers, metav1.FinalizerOrphanDependents)
		case word == "foreground":
			o.Terminating, o.Finalizers = true, append(o.Finalizers, metav1.FinalizerDeleteDependents)
		case word[0] == '+':
			o.Finalizers = append(o.Finalizers, word[1:])
		case word[0] == '@':
			o.Namespace = word[1:]
		default:
			o.Owners = append(o.Owners, reference(word))
		}
	}
	return o
}

func keyOf(name string) Key {
	switch {
	case strings.HasPrefix(name, "node"):
		return Key{nodes, types.UID(name)}
	case strings.HasPrefix(name, "widget"):
		return Key{widgets, types.UID(name)}
	default:
		return Key{configMaps, types.UID(name)}
	}
}

func reference(word string) metav1.OwnerReference {
	name, blocks := strings.CutSuffix(word, "!")
	key := keyOf(name)
	ref := metav1.OwnerReference{APIVersion: key.Resource.GroupVersion().String(), Kind: key.Resource.Kind, Name: name, UID: key.UID}
	if blocks {
		ref.BlockOwnerDeletion = new(true)
	}
	return ref
}

// describe is the reverse of object. It uses no short forms, and leaves out the namespace.
func describe(o *Object) string {
	words := append([]string{o.Name}, describeOwners(o.Owners)...)
	if o.Terminating {
		words = append(words, "terminating")
	}
	for _, finalizer := range o.Finalizers {
		words = append(words, "+"+finalizer)
	}
	return strings.Join(words, " ")
}

func describeOwners(owners []metav1.OwnerReference) (words []string) {
	for _, ref := range owners {
		if ref.BlockOwnerDeletion != nil && *ref.BlockOwnerDeletion {
			words = append(words, ref.Name+"!")
		} else {
			words = append(words, ref.Name)
		}
	}
	return words
}

// describeAction gives the verb, and then the policy or what the object is left with.
func describeAction(a *Action) string {
	switch {
	case a == nil:
		return "nothing"
	case a.Verb == Delete:
		return "delete " + strings.ToLower(string(a.Policy))
	case a.Verb == Release:
		return fmt.Sprint("release, leaving ", a.Finalizers)
	default:
		return fmt.Sprint(a.Verb, ", leaving ", describeOwners(a.Owners))
	}
}

// graphOf returns a graph with the objects in a list of descriptions such as "a, b a, c b!".
func graphOf(descriptions string) *Graph {
	g := NewGraph()
	for _, r := range []*catalog.Resource{configMaps, widgets, nodes} {
		g.Track(r)
	}
	for description := range strings.SplitSeq(descriptions, ",") {
		if description != "" {
			g.Set(object(description))
		}
	}
	return g
}

// names returns the names of some keys, sorted and without repeats, as in "a b".
func names(keys []Key) string {
	var all []string
	for _, key := range keys {
		all = append(all, string(key.UID))
	}
	slices.Sort(all)
	return strings.Join(slices.Compact(all), " ")
}
