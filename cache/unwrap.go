package cache

import "context"

// unwrapKey is the context key under which unwrap asks a cache to identify itself.
type unwrapKey struct{}

// unwrap returns the cache of this package that cache is or wraps, or nil. A wrapper that embeds
// controller-runtime's interface hides every other method. So unwrap asks through WaitForCacheSync,
// which changes nothing, with a context that has already ended.
func unwrap(cache any) (found *scopedCache) {
	if waiter, ok := cache.(interface{ WaitForCacheSync(context.Context) bool }); ok {
		ctx, cancel := context.WithCancel(context.WithValue(context.Background(), unwrapKey{}, &found))
		cancel()
		waiter.WaitForCacheSync(ctx)
	}
	return found
}

// identify answers unwrap, and reports whether ctx is from there.
func (sc *scopedCache) identify(ctx context.Context) bool {
	found, asked := ctx.Value(unwrapKey{}).(**scopedCache)
	if asked {
		*found = sc
	}
	return asked
}
