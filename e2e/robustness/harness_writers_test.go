package robustness

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// What the writers choose from. There is little of each, so that objects often
// enter and leave a selection.
var (
	namespaces = []string{"a", "a-b"}
	apps       = []string{"web", "db", "queue"}
	nodes      = []string{"n1", "n2"}
)

const namesPerWriter = 4

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func upTo(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d)))
}

// A writer changes objects of its own, straight on kube-apiserver. One goroutine at
// a time may use it.
type writer struct {
	name   string
	random *rand.Rand
	truth  *truth
}

// write creates, changes or deletes an object.
func (w *writer) write(ctx context.Context, r resource) error {
	namespace, name := pick(w.random, namespaces), fmt.Sprintf("%s-%d", w.name, w.random.IntN(namesPerWriter))
	if w.random.IntN(5) == 0 {
		if err := w.delete(ctx, r, namespace, name); !apierrors.IsNotFound(err) {
			return err
		}
	}
	return w.put(ctx, r, namespace, name)
}

func (w *writer) delete(ctx context.Context, r resource, namespace, name string) error {
	err := w.truth.client.Resource(r.GroupVersionResource).Namespace(namespace).Delete(ctx, name, *metav1.NewDeleteOptions(0))
	if err == nil {
		w.truth.acknowledge(receipt{r, object{key: namespace + "/" + name}})
	}
	return err
}

// put changes or creates an object, which takes exactly one revision.
func (w *writer) put(ctx context.Context, r resource, namespace, name string) error {
	spec := map[string]any{"nodeName": pick(w.random, nodes)}
	content := map[string]any{"metadata": map[string]any{
		"name":        name,
		"annotations": map[string]any{stampAnnotation: strconv.FormatUint(w.truth.nextStamp(), 10)},
		"labels":      map[string]any{"app": pick(w.random, apps), "canary": pick(w.random, []any{"true", nil})},
	}}
	if r.custom {
		content["spec"] = spec
	} else {
		spec["containers"] = []any{map[string]any{"name": "main", "image": "none"}}
	}
	patch, err := json.Marshal(content)
	if err != nil {
		return err
	}

	client := w.truth.client.Resource(r.GroupVersionResource).Namespace(namespace)
	written, err := client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		content["apiVersion"], content["kind"], content["spec"] = r.GroupVersion().String(), r.kind, spec
		written, err = client.Create(ctx, &unstructured.Unstructured{Object: content}, metav1.CreateOptions{})
	}
	if err == nil {
		w.truth.acknowledge(receipt{r, objectOf(written)})
	}
	return err
}

// writers are the background writers, and one more, own, that the test itself uses.
type writers struct {
	own    writer
	gate   sync.RWMutex // read-locked during a write in the background
	paused bool
	stop   func()
}

// startWriters keeps pods busy. Widgets change in bursts, between which their
// mirrors need a comparison or a probe to be proven fresh.
func startWriters(t *testing.T, truth *truth, seed uint64) *writers {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	ws := &writers{own: writer{"own", stream(seed, "own"), truth}}
	ws.stop = func() {
		cancel()
		ws.resume()
		running.Wait()
	}
	t.Cleanup(ws.stop)

	for _, plan := range []struct {
		name     string
		resource resource
		rest     time.Duration
	}{{"x", pods, time.Second}, {"y", pods, time.Second}, {"x", widgets, 3 * time.Second}, {"x", gadgets, 2 * time.Second}} {
		w := &writer{plan.name, stream(seed, plan.name+plan.resource.kind), truth}
		running.Go(func() {
			for ctx.Err() == nil {
				for range 1 + w.random.IntN(8) {
					ws.gate.RLock()
					err := w.write(ctx, plan.resource)
					ws.gate.RUnlock()
					if err != nil && ctx.Err() == nil {
						t.Errorf("writing %s: %v", plan.resource.Resource, err)
						return
					}
				}
				sleep(ctx, upTo(w.random, plan.rest))
			}
		})
	}
	return ws
}

// pause returns once no write is under way and the truth is complete.
func (ws *writers) pause(t *testing.T) {
	t.Helper()
	if !ws.paused {
		ws.gate.Lock()
		ws.paused = true
	}
	ws.own.truth.awaitComplete(t)
}

func (ws *writers) resume() {
	if ws.paused {
		ws.paused = false
		ws.gate.Unlock()
	}
}

// burst makes n writes to each resource, whether or not the others are paused.
func (ws *writers) burst(t *testing.T, n int) {
	t.Helper()
	for range n {
		for _, r := range resources {
			must(t, ws.own.write(t.Context(), r))
		}
	}
}

// touch changes one object.
func (ws *writers) touch(t *testing.T, r resource) {
	t.Helper()
	must(t, ws.own.put(t.Context(), r, namespaces[0], "own-0"))
}

// stream returns the random numbers of the actor with this name.
func stream(seed uint64, name string) *rand.Rand {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return rand.New(rand.NewPCG(seed, hash.Sum64()))
}
