// Package ownership records which objects own which, and applies Kubernetes' rules for what happens
// to a dependent when its owners are deleted. It does no I/O: package collector fills a [Graph]
// from informers, asks it for an [Action] on one object at a time, and makes the write.
//
// It promises that the rules depend only on the present state of the objects, never on the events
// that led there, and that each change to a Graph returns the objects to look at again. A caller
// that looks at just those finishes every cascade, without ever scanning the graph.
//
// It does not promise that a Graph matches the cluster. Informers lag and some resources cannot be
// read, so an owner or a dependent that the graph lacks may well exist. That is the main hazard:
// the graph is enough evidence to keep an object, but never to delete one. The caller must
// therefore
//
//   - read an owner from the cluster before it tells [Graph.DecideAsDependent] that the owner is
//     [Absent] or [DeletingDependents], and
//   - make sure that the graph has every dependent before it carries out a [Release] from
//     [Graph.DecideAsOwner].
package ownership
