package cache

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/operator/informers"
)

var _ client.NewClientFunc = NewClient

// NewClient is a controller-runtime NewClientFunc, for a cache made by [New]. Once a write through
// the client has returned, every read of that cache or its scopes reflects it.
// client.DisableReadYourWritesConsistency turns that off for one call.
//
// The cache may be wrapped, as long as the wrapper passes WaitForCacheSync on. For any other reader,
// NewClient is controller-runtime's client.New.
func NewClient(config *rest.Config, options client.Options) (client.Client, error) {
	var cache *scopedCache
	if options.Cache != nil {
		cache = unwrap(options.Cache.Reader)
	}
	if cache == nil {
		return client.New(config, options)
	}
	// Turn off controller-runtime's own read-your-writes. It would start informers, and would wait
	// for ever on a filtered one that never sees the write.
	options.Cache = new(*options.Cache)
	options.Cache.EnableReadYourWritesConsistency = nil
	cache.clientOptions.CompareAndSwap(nil, &options)
	return cache.newRecordingClient(config, options)
}

// A recordingClient reports each write to the informer pool, so that later reads reflect it.
type recordingClient struct {
	client.Client
	pool   *informers.Pool
	dryRun bool
}

func (c *core) newRecordingClient(config *rest.Config, options client.Options) (client.Client, error) {
	plain, err := client.New(config, options)
	if err != nil {
		return nil, err
	}
	return &recordingClient{Client: plain, pool: c.pool, dryRun: ptr.Deref(options.DryRun, false)}, nil
}

// A write describes one request.
type write struct {
	object client.Object
	// returnsObject says that the server answers with the object as stored, and that the answer is
	// decoded into object.
	returnsObject bool
	dryRun        []string
	untracked     bool // the caller passed DisableReadYourWritesConsistency
}

// do sends a write and reports it to the pool, with the stored object if the answer has it.
func (c *recordingClient) do(w write, send func() error) error {
	gvk, err := c.GroupVersionKindFor(w.object)
	if err != nil || c.dryRun || len(w.dryRun) > 0 || w.untracked {
		return send()
	}
	recorded := informers.Write{Kind: gvk, Key: client.ObjectKeyFromObject(w.object), Began: c.pool.Mark()}
	switch err = send(); {
	case changedNothing(err):
		return err
	case err != nil || !w.returnsObject:
		// The outcome is unknown, so the next read will ask the server.
	case w.object.GetDeletionTimestamp() != nil && len(w.object.GetFinalizers()) == 0:
		// A write that removes the last finalizer deletes the object, and is answered with
		// a state that was never stored.
	default:
		recorded.Key, recorded.Result = client.ObjectKeyFromObject(w.object), w.object
	}
	c.pool.Wrote(recorded)
	return err
}

// changedNothing reports whether the server refused a write, so that there is nothing to record.
// Conflict and NotFound are left out on purpose. They change nothing either, but they show that the
// cache is behind, and recording them gives the caller's retry a fresh object.
func changedNothing(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	code := status.Status().Code
	return code >= http.StatusBadRequest && code < http.StatusInternalServerError && code != http.StatusConflict && code != http.StatusNotFound
}

func (c *recordingClient) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	o := (&client.CreateOptions{}).ApplyOptions(options)
	return c.do(write{object, true, o.DryRun, o.DisableReadYourWritesConsistency}, func() error {
		return c.Client.Create(ctx, object, options...)
	})
}

func (c *recordingClient) Update(ctx context.Context, object client.Object, options ...client.UpdateOption) error {
	o := (&client.UpdateOptions{}).ApplyOptions(options)
	return c.do(write{object, true, o.DryRun, o.DisableReadYourWritesConsistency}, func() error {
		return c.Client.Update(ctx, object, options...)
	})
}

func (c *recordingClient) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	o := (&client.PatchOptions{}).ApplyOptions(options)
	return c.do(write{object, true, o.DryRun, o.DisableReadYourWritesConsistency}, func() error {
		return c.Client.Patch(ctx, object, patch, options...)
	})
}

func (c *recordingClient) Delete(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	o := (&client.DeleteOptions{}).ApplyOptions(options)
	return c.do(write{object, false, o.DryRun, o.DisableReadYourWritesConsistency}, func() error {
		return c.Client.Delete(ctx, object, options...)
	})
}

// DeleteAllOf is recorded whatever the answer, since a failure may follow some deletions.
func (c *recordingClient) DeleteAllOf(ctx context.Context, object client.Object, options ...client.DeleteAllOfOption) error {
	o := (&client.DeleteAllOfOptions{}).ApplyOptions(options)
	if gvk, err := c.GroupVersionKindFor(object); err == nil && !c.dryRun && len(o.DryRun) == 0 {
		defer c.pool.Wrote(informers.Write{Kind: gvk, Key: client.ObjectKey{Namespace: o.Namespace}})
	}
	return c.Client.DeleteAllOf(ctx, object, options...)
}

func (c *recordingClient) Apply(ctx context.Context, config runtime.ApplyConfiguration, options ...client.ApplyOption) error {
	o := (&client.ApplyOptions{}).ApplyOptions(options)
	return c.apply(config, write{nil, true, o.DryRun, o.DisableReadYourWritesConsistency}, func(config runtime.ApplyConfiguration) error {
		return c.Client.Apply(ctx, config, options...)
	})
}

// apply sends an apply configuration and records the write. It converts a typed configuration to an
// unstructured one first, because controller-runtime decodes the answer on top of a typed one, and
// that mixture is not the stored object.
func (c *recordingClient) apply(config runtime.ApplyConfiguration, w write, send func(runtime.ApplyConfiguration) error) error {
	var isUnstructured bool
	if w.object, isUnstructured = config.(client.Object); isUnstructured {
		return c.do(w, func() error { return send(config) })
	}
	content := &unstructured.Unstructured{}
	if err := recode(config, content); err != nil {
		return err
	}
	w.object = content
	if !w.returnsObject {
		return c.do(w, func() error { return send(config) })
	}
	if err := c.do(w, func() error { return send(client.ApplyConfigurationFromUnstructured(content)) }); err != nil {
		return err
	}
	return recode(content, config)
}

// recode copies between two Go representations of an object, by way of JSON.
func recode(from, to any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}

func (c *recordingClient) Status() client.SubResourceWriter { return c.SubResource("status") }

func (c *recordingClient) SubResource(name string) client.SubResourceClient {
	return &recordingSubResource{c.Client.SubResource(name), c, name == "status"}
}

// A recordingSubResource reports writes to a subresource. Only the status subresource is sure to
// answer with the object itself, so the outcome of any other write is unknown.
type recordingSubResource struct {
	client.SubResourceClient
	client   *recordingClient
	isStatus bool
}

func (s *recordingSubResource) Create(ctx context.Context, object, body client.Object, options ...client.SubResourceCreateOption) error {
	o := (&client.SubResourceCreateOptions{}).ApplyOptions(options)
	return s.client.do(write{object, false, o.DryRun, o.DisableReadYourWritesConsistency}, func() error {
		return s.SubResourceClient.Create(ctx, object, body, options...)
	})
}

func (s *recordingSubResource) Update(ctx context.Context, object client.Object, options ...client.SubResourceUpdateOption) error {
	o := (&client.SubResourceUpdateOptions{}).ApplyOptions(options)
	return s.client.do(write{object, s.isStatus && o.SubResourceBody == nil, o.DryRun, o.DisableReadYourWritesConsistency}, func() error {
		return s.SubResourceClient.Update(ctx, object, options...)
	})
}

func (s *recordingSubResource) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.SubResourcePatchOption) error {
	o := (&client.SubResourcePatchOptions{}).ApplyOptions(options)
	return s.client.do(write{object, s.isStatus && o.SubResourceBody == nil, o.DryRun, o.DisableReadYourWritesConsistency}, func() error {
		return s.SubResourceClient.Patch(ctx, object, patch, options...)
	})
}

func (s *recordingSubResource) Apply(ctx context.Context, config runtime.ApplyConfiguration, options ...client.SubResourceApplyOption) error {
	o := (&client.SubResourceApplyOptions{}).ApplyOpts(options)
	w := write{nil, s.isStatus && o.SubResourceBody == nil, o.DryRun, o.DisableReadYourWritesConsistency}
	return s.client.apply(config, w, func(config runtime.ApplyConfiguration) error {
		return s.SubResourceClient.Apply(ctx, config, options...)
	})
}
