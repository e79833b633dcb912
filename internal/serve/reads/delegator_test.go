package reads

import (
	"net/http"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestListsAndWatchesOfManyShareOneMirror(t *testing.T) {
	withGateway(t, func(t *testing.T, x *fixture) {
		x.expect(secrets, "list a b c")
		x.expect("/api/v1/secrets?fieldSelector=metadata.name!=b", "list a c")
		x.expect("/api/v1/namespaces/other/secrets", "list")
		x.expect(secrets+"?labelSelector=absent", "list")
		x.expect(secrets+"?watch=true", "watch")
		x.expectEvents(x.watch("/api/v1/watch/namespaces/default/secrets/b"), "ADDED b")

		if fills, forwarded := x.Count(isWatchOfSecrets), x.Count(proxy.Any)-x.Count(fake.IsOwn); fills != 1 || forwarded != 0 {
			t.Errorf("the upstream got %d watches and %d forwarded requests, want 1 and 0", fills, forwarded)
		}
	})
}

func TestWhatIsNotUnderstoodExactlyIsPassedOnAtNoCost(t *testing.T) {
	withGateway(t, func(t *testing.T, x *fixture) {
		for _, target := range []string{
			"/version", events, "/apis/unknown.example/v1/things", secrets + "/a/status?resourceVersion=0", secrets + "/",
			"/api/v1/namespaces/default/nodes", "/api/v1/secrets/a?resourceVersion=0", "/api/v1/namespaces/default%2Fsecrets",
			secrets + "?labelSelector=a%20b", secrets + "?fieldSelector=unknown=1", secrets + "?a=%zz", secrets + "?timeout=soon",
			secrets + "?resourceVersion=x", secrets + "?resourceVersion=00", secrets + "?resourceVersionMatch=Exact",
			secrets + "?continue=x", secrets + "?export=true", secrets + "?shardSelector=a",
			secrets + "?labelSelector=a" + strings.Repeat(",a", 100),
		} {
			x.expect(target, passedOn)
		}
		for _, accept := range []string{"application/yaml", "application/cbor", "application/*", "application/json;as=Table;g=meta.k8s.io;v=v1"} {
			x.expect(secrets, passedOn, header("Accept", accept))
		}
		x.expect(secrets, passedOn, func(r *Request) { r.Method = http.MethodDelete })
		x.expect(secrets, passedOn, header("Authorization", ""))

		if reviews, fills := x.Count(fake.IsAccessReview), x.Count(fake.IsFill); reviews+fills > 0 {
			t.Errorf("they cost %d reviews and %d fills", reviews, fills)
		}
	})
}

func TestDeniedReadGets403AndStartsNoMirror(t *testing.T) {
	withGateway(t, func(t *testing.T, x *fixture) {
		x.Deny()
		x.expect(secrets, "403")
		x.expect(secrets+"?watch=true", "403")
		if n := x.Count(fake.IsFill); n > 0 {
			t.Errorf("there were %d fills", n)
		}
	})
}

func TestGetIsServedOnlyWhereThatSparesTheUpstream(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		x.expect(secrets+"/a?resourceVersion=0", passedOn)
		x.expect(secrets+"/a", "object a", func(r *Request) { r.OneOfMany = true })

		x.expect(secrets+"/a?resourceVersion=0", "object a")
		x.expect(secrets+"/z?resourceVersion=0", "404")
		x.expect(secrets+"/a", passedOn)
	})
}

func TestCachedGetMayBeBehindButNeverReportsANewObjectAbsent(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		x.d.CachedGets = append(x.d.CachedGets, corev1.SchemeGroupVersion.WithResource("secrets"))
		x.expect(secrets+"/a", "object a")

		x.Stall(fake.IsFill)
		x.Delete(fake.Secret("a"))
		x.Put(fake.Secret("new"))

		x.expect(secrets+"/a", "object a")
		x.expect(secrets+"/new", passedOn)
	})
}

func TestResourceThatMayNotBeMirroredIsForwardedAsTheCaller(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		x.Refuse(func(r *http.Request) bool { return fake.IsOwn(r) && proxy.IsWatch(r) }, fake.ErrForbidden)
		x.expect(secrets, passedOn)
		x.expectEvents(x.expect(secrets+"?watch=true&resourceVersion=3", relaying).Watch, "ADDED c")
	})
}

func TestFieldThatTheUpstreamsReleaseLacksIsForwarded(t *testing.T) {
	for release, want := range map[string]string{"v1.36.0": passedOn, "v1.37.0": "list"} {
		withGateway(t, func(_ *testing.T, x *fixture) {
			x.SetRelease(release)
			x.expect("/apis/resource.k8s.io/v1/resourceslices?fieldSelector=spec.pool.name=a", want)
		})
	}
}

func TestReadIsForwardedWhenTheGatewaysOwnRequestFailsOrStalls(t *testing.T) {
	isProof := func(r *http.Request) bool { return fake.IsOwn(r) && r.URL.Query().Has("limit") }
	isOwnFill := func(r *http.Request) bool { return fake.IsOwn(r) && fake.IsFill(r) }
	for name, own := range map[string]proxy.Match{"token": fake.IsTokenReview, "access": fake.IsAccessReview, "proof": isProof, "fill": isOwnFill} {
		for how, trouble := range map[string]func(*fixture){
			"throttled": func(x *fixture) { x.Refuse(own, fake.ErrOverloaded) },
			"stalled":   func(x *fixture) { x.t.Cleanup(x.Hold(own)) },
		} {
			t.Run(name+" "+how, func(t *testing.T) {
				withGateway(t, func(t *testing.T, x *fixture) {
					trouble(x)
					x.serve(secrets) // which may start the mirror, or find out that it must not wait
					start := time.Now()

					x.expect(secrets, "upstream's 200")
					w := x.expect(secrets+"?watch=true", relaying).Watch

					if took := time.Since(start); took > patience+100*time.Millisecond {
						t.Errorf("they waited for %v", took)
					}
					x.expectEvents(w, "ADDED a", "ADDED b", "ADDED c")
				})
			})
		}
	}
}

func TestForwardedWatchWithNoLeaseEndsCleanlyWhenOneWouldLapse(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		x.Refuse(fake.IsAccessReview, fake.ErrInternal)
		w := x.expect(secrets+"?watch=true&resourceVersion=4", relaying).Watch
		x.Put(fake.Secret("d"))
		x.expectEvents(w, "ADDED d")

		time.Sleep(reauthorizeAfter)

		x.expectEvents(w, "closed")
	})
}

func TestStaleReadIsAnsweredWhileTheUpstreamIsSilent(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		x.expect(secrets, "list a b c")
		x.t.Cleanup(x.Hold(proxy.Any))
		time.Sleep(reauthorizeAfter / 2)

		x.expect(secrets+"?resourceVersion=0", "list a b c")
		x.expect(secrets, "503")
	})
}

func TestOnlyPlainImpersonationIsDecidedHere(t *testing.T) {
	for refusedVerb, want := range map[string]string{"impersonate:user-info": "list a b c", "impersonate": passedOn, "list": passedOn} {
		withGateway(t, func(_ *testing.T, x *fixture) {
			x.Refuse(func(r *http.Request) bool { return r.Header.Get("Impersonate-Group") != "" }, apierrors.NewBadRequest("without impersonating a user name"))
			x.AllowIf(func(a *authorizationv1.ResourceAttributes) bool { return a.Verb != refusedVerb })
			x.expect(secrets, want, header("Impersonate-User", "bob"))
		})
	}
}

func TestConsistentListIsNeverAnsweredFromAMirrorThatIsBehind(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		x.expect(secrets, "list a b c")
		x.Stall(fake.IsFill)
		x.Put(fake.Secret("d"))

		x.expect(secrets+"?resourceVersion=0", "list a b c")
		x.expect(secrets, "upstream's 200")
		x.Refuse(func(r *http.Request) bool { return !fake.IsOwn(r) }, fake.ErrOverloaded)
		x.expect(secrets, "upstream's 429")
	})
}

func TestOutageLeavesACallerOnlyWhatHasNotChangedSinceItsLeaseLapsed(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		const unchanged, changed = secrets + "?resourceVersion=0&fieldSelector=metadata.name=a", secrets + "?resourceVersion=0"
		x.expect(unchanged, "list a")
		x.expect(changed, "list a b c")
		time.Sleep(reauthorizeAfter + time.Second)
		x.Put(fake.Secret("b"))
		time.Sleep(time.Second)

		x.GoAway()

		x.expect(unchanged, "list a")
		x.expect(changed, "503")
	})
}

func TestListThatIsRefusedForMemoryIsNotForwarded(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		large := fake.Secret("large")
		large.Data = map[string][]byte{"key": make([]byte, minPinnedSize)}
		x.Put(large)

		x.expect(secrets, "429", func(r *Request) {
			r.Memory = budget.New(0, "--memory-limit").NewClaim(func() {})
			r.Memory.Add(1 << 40)
		})
	})
}

func TestWatchWhoseLeaseCannotBeRenewedIsSentToTheUpstreamOnlyIfThatCouldServeIt(t *testing.T) {
	webhookDown := func(authorizationv1.SubjectAccessReviewSpec) authorizationv1.SubjectAccessReviewStatus {
		return authorizationv1.SubjectAccessReviewStatus{EvaluationError: "the webhook timed out"}
	}
	throttle := func(x *fixture) { x.Refuse(fake.IsAccessReview, fake.ErrOverloaded) }
	for name, test := range map[string]struct {
		trouble      func(*fixture)
		inView, ends bool
	}{
		"the gateway is throttled": {trouble: throttle, ends: true},
		"the same in a view":       {trouble: throttle, inView: true},
		"a webhook is down":        {trouble: func(x *fixture) { x.SetAuthorizer(webhookDown) }},
	} {
		t.Run(name, func(t *testing.T) {
			withGateway(t, func(_ *testing.T, x *fixture) {
				const pods = "/api/v1/pods?watch=true&resourceVersion=4"
				var options []option
				if test.inView {
					options = append(options, x.inViewOf("n1"))
				}
				w := x.watch(pods, options...)
				time.Sleep(reauthorizeAfter + time.Second)
				test.trouble(x)
				x.Put(fake.Pod("p", "n1"))
				x.expectEvents(w)
				time.Sleep(time.Second)

				if !test.ends {
					x.expectEvents(w)
					return
				}
				x.expectEvents(w, "closed")
				x.expectEvents(x.expect(pods, relaying).Watch, "ADDED p")
			})
		})
	}
}

func isWatchOfSecrets(r *http.Request) bool { return proxy.IsWatch(r) && proxy.PathHas("/secrets")(r) }
