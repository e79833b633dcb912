// Package join tests the whole way in, on Linux: the rendered chart is applied, kube-apiserver
// calls the webhook through its Service, a real kubelet starts a labelled pod, and a program runs
// on the files that the kubelet projected. make test-kubelet and make test-agents run it.
//
// The kubelet's runtime runs nothing, so the tests start each container's program themselves. It
// gets a mount namespace of its own, from unshare, which needs root or unprivileged user namespaces.
package join
