// Package e2e tests the gateway against a real etcd and kube-apiserver.
//
// Most tests send one request to both servers, require the same answer, and
// check X-Kubefan-Source, without which a plain proxy would pass. The files
// named harness_* hold what the tests share and test nothing themselves.
//
// There is one cluster, so tests keep out of each other's way. One that writes
// calls t.Parallel and keeps to a namespace or API group of its own. One that
// reads across the cluster does not call t.Parallel, and so runs while the
// cluster is still. No test changes the fixtures in testdata.
package e2e
