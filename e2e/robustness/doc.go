// Package robustness checks the gateway's promises under fault, in the manner of
// etcd's robustness tests.
//
// Writers change pods and two custom resources at random, while a direct watch on
// kube-apiserver records the truth. Clients read through two gateway processes, which
// mirror the pods and one of the others and forward the last,
// and all that they ask and are told goes into a history. Faults strike one at a
// time. After each, stock informers must come to equal the truth, and at the end
// validators hold the whole history against it.
//
// A restore of etcd forks the truth, so it is kept in epochs. One answer must agree
// with one epoch from start to end. A client that carries a resourceVersion from
// one epoch into the next is promised nothing, as on kube-apiserver.
//
// The seed fixes the order of the faults and the choices of each writer and
// client, but not how they interleave. With go test -artifacts, a failed run leaves
// its history and the gateways' logs behind. The files named harness_* hold what
// the tests share and test nothing themselves.
package robustness
