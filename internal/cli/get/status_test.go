package get

import (
	"testing"
)

func TestStatusSummarizesAnyKind(t *testing.T) {
	const pod = `apiVersion: v1, kind: Pod, spec: {containers: [{}, {}]}, `
	for _, test := range []struct{ object, want string }{
		{pod + `status: {phase: Pending}`, "Pending, 0/2 ready"},
		{pod + `status: {phase: Failed, reason: Evicted}`, "Evicted, 0/2 ready"},
		{pod + `status: {initContainerStatuses: [{state: {waiting: {reason: ErrImagePull}}}]}`, "Init:ErrImagePull, 0/2 ready"},
		{
			pod + `status: {phase: Running, containerStatuses: [{ready: true}, {restartCount: 3, state: {waiting: {reason: CrashLoopBackOff}}}]}`,
			"CrashLoopBackOff, 1/2 ready, 3 restarts",
		},
		{pod + `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`, "Terminating"},
		{`apiVersion: apps/v1, kind: Deployment, spec: {replicas: 3}, status: {readyReplicas: 2}`, "2/3 ready"},
		{`apiVersion: apps/v1, kind: DaemonSet, status: {desiredNumberScheduled: 4}`, "0/4 ready"},
		{`apiVersion: v1, kind: Secret, data: {password: eA==}`, "1 key"},
		{`apiVersion: v1, kind: Service, spec: {type: ClusterIP, clusterIP: None}`, "ClusterIP None"},
		{`apiVersion: v1, kind: Event, reason: Pulled, message: done`, "Pulled: done"},
		{`apiVersion: batch/v1, kind: Job, status: {conditions: [{type: Failed, status: "False"}, {type: Complete, status: "True"}]}`, "Complete"},
		{`apiVersion: v1, kind: Node, status: {conditions: [{type: DiskPressure}, {type: Ready, status: Unknown, reason: Lost}]}`, "NotReady: Lost"},
		{`apiVersion: a.io/v1, kind: Pod, status: {conditions: [{type: Ready, status: "True"}]}`, "Ready"},
		{`apiVersion: a.io/v1, kind: Odd, status: {conditions: [1, {type: []}], phase: {}}`, ""},
	} {
		if got := summarize(objectFrom(t, test.object)); got != test.want {
			t.Errorf("{%s} is %q, want %q", test.object, got, test.want)
		}
	}
}
