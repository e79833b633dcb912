package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubefan/kubefan/internal/serve/nodegraph"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	graphPodsPerNode = 30
	// The cost of a change is that of the median batch, which leaves out the machine's other work.
	graphBatches, graphBatchSize = 101, 200
	everybodysConfigMap          = "trust-bundle"
)

// graphed is what a graph of one size costs.
type graphed struct {
	heapPerPod float64
	perChange  time.Duration
}

// viewGraph feeds pods to the reference graph in this process.
func viewGraph(ctx context.Context, r *rig) (res result, err error) {
	few, many := r.scaled(500), r.scaled(5000)
	for _, mountedByAll := range []bool{false, true} {
		small, err := measureGraph(ctx, few, mountedByAll)
		if err != nil {
			return res, err
		}
		large, err := measureGraph(ctx, many, mountedByAll)
		if err != nil {
			return res, err
		}

		work := fmt.Sprintf("%d pods on %d nodes: time per change", many*graphPodsPerNode, many)
		if mountedByAll {
			work = "with a ConfigMap that every pod mounts"
		}
		res.add(
			relative(fmt.Sprintf("%s, against %s on %d", work, duration(small.perChange), few), duration(large.perChange), duration(small.perChange), atMost(flat)),
			absolute("heap per pod", figure{}, size(large.heapPerPod), atMost(1<<10), " B"),
		)
	}
	res.note("Each pod has its own Secret and ConfigMap, and shares an account. A change is a random pod's deletion, or its creation on a random node.")
	res.note("A change's time includes decoding a pod that is created, as in the gateway.")
	return res, nil
}

// graphPod returns the protobuf of a pod.
func graphPod(i, node int, mountedByAll bool) ([]byte, error) {
	pod := newPod(i)
	pod.Spec.NodeName = nodeName(node * podsPerNode)
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: pod.Name}}
	if mountedByAll {
		common := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: everybodysConfigMap}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "trust", VolumeSource: corev1.VolumeSource{ConfigMap: common}})
	}
	return pod.Marshal()
}

func feedGraph(graph *nodegraph.Graph, encoded []byte) error {
	var pod corev1.Pod
	if err := pod.Unmarshal(encoded); err != nil {
		return err
	}
	graph.SetPod(&pod)
	return nil
}

func measureGraph(ctx context.Context, nodes int, mountedByAll bool) (cost graphed, err error) {
	pods := nodes * graphPodsPerNode
	before, graph := ownHeap(), nodegraph.New()
	for i := range pods {
		encoded, err := graphPod(i, i%nodes, mountedByAll)
		if err == nil {
			err = feedGraph(graph, encoded)
		}
		if err != nil {
			return cost, err
		}
	}

	random := rand.New(rand.NewPCG(1, 0))
	times := make([]time.Duration, graphBatches)
	for batch := range times {
		keys, encoded := make([]string, graphBatchSize), make([][]byte, graphBatchSize)
		for k := range keys {
			i := random.IntN(pods)
			keys[k] = wire.Key(podNamespace, podName(i))
			if encoded[k], err = graphPod(i, random.IntN(nodes), mountedByAll); err != nil {
				return cost, err
			}
		}
		start := time.Now()
		for k, key := range keys {
			graph.DeletePod(key)
			if err := feedGraph(graph, encoded[k]); err != nil {
				return cost, err
			}
		}
		times[batch] = time.Since(start)
	}
	slices.Sort(times)
	cost = graphed{heapPerPod: (ownHeap() - before) / float64(pods), perChange: times[graphBatches/2] / (2 * graphBatchSize)}

	secrets := 0
	for node := range nodes {
		secrets += len(slices.Collect(graph.Keys(nodeName(node*podsPerNode), nodegraph.Secret)))
	}
	if secrets != pods {
		return cost, fmt.Errorf("the nodes see %d Secrets, want %d", secrets, pods)
	}
	return cost, context.Cause(ctx)
}

// ownHeap returns the bytes of this process's heap that are reachable.
func ownHeap() float64 {
	runtime.GC()
	runtime.GC() // what lies in a sync.Pool outlives one collection
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
