package robustness

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// A fault breaks something, fails the test unless that took effect, and mends it.
// It may leave the writers paused.
type fault struct {
	name         string
	inject       func(*run, *testing.T)
	losesHistory bool // so watches may get 410
	forksHistory bool // so mirrors may differ from the upstream
	startsServer bool // so what is forwarded may be refused, as it would be directly
}

var faults = []fault{
	{name: "cut the upstream", inject: (*run).cutUpstream},
	{name: "stall the upstream", inject: (*run).stallUpstream},
	{name: "delay the upstream", inject: (*run).delayUpstream},
	{name: "compact etcd", inject: (*run).compactEtcd, losesHistory: true},
	{name: "restart kube-apiserver", inject: (*run).restartAPIServer, losesHistory: true, startsServer: true},
	{name: "hang, stall and restart one of two servers", inject: (*run).troubleTwoServers, losesHistory: true, startsServer: true},
	{name: "kill a gateway", inject: (*run).killGateway, losesHistory: true},
	{name: "restore etcd", inject: (*run).restoreEtcd, losesHistory: true, forksHistory: true, startsServer: true},
	{name: "restore etcd and overtake", inject: (*run).restoreEtcdAndOvertake, losesHistory: true, forksHistory: true, startsServer: true},
	{name: "revoke the gateway's RBAC", inject: (*run).revokeRBAC, losesHistory: true},
}

func (r *run) cutUpstream(t *testing.T) {
	r.outage(t, promptIfRefused, func() { r.setLinks(proxy.Condition{Cut: true}) })
	r.setLinks(proxy.Condition{})
}

func (r *run) stallUpstream(t *testing.T) {
	r.outage(t, promptIfSilent, func() { r.setLinks(proxy.Condition{Stalled: true}) })
	r.setLinks(proxy.Condition{})
}

func (r *run) delayUpstream(t *testing.T) {
	delay := 100*time.Millisecond + upTo(r.random, 150*time.Millisecond)
	r.setLinks(proxy.Condition{Delay: delay})
	for _, resource := range mirrored {
		r.writers.burst(t, 2)
		list := r.list(t, mirror{r.stock, resource, form{}}, consistentList)
		if list.ended.Sub(list.began.Time) < 2*delay {
			t.Errorf("a consistent list took less than a round trip of %s: %s", 2*delay, list)
		}
	}
	r.setLinks(proxy.Condition{})
}

// compactEtcd compacts etcd while one gateway is cut off, so that the gateway comes back with
// a revision that etcd no longer has.
func (r *run) compactEtcd(t *testing.T) {
	away := r.links[pick(r.random, r.replicas())]
	away.Set(proxy.Condition{Cut: true})
	left := r.cluster.revision(t)
	r.writers.burst(t, 5)
	must(t, r.cluster.CompactEtcd(t.Context()))
	r.writers.burst(t, 5)
	away.Heal()

	// Events have no watch cache that could answer in etcd's place.
	events := r.cluster.dynamic.Resource(corev1.SchemeGroupVersion.WithResource("events"))
	then := metav1.ListOptions{ResourceVersion: strconv.FormatUint(left, 10), ResourceVersionMatch: metav1.ResourceVersionMatchExact}
	if _, err := events.List(t.Context(), then); !apierrors.IsResourceExpired(err) {
		t.Errorf("etcd was not compacted: a list at revision %d returned the error %v", left, err)
	}
}

// restartAPIServer has one gateway miss the last writes, which the new
// kube-apiserver cannot replay.
func (r *run) restartAPIServer(t *testing.T) {
	behind := r.links[pick(r.random, r.replicas())]
	pid := r.cluster.APIServerPID()
	r.outage(t, promptIfRefused, func() {
		behind.Set(proxy.Condition{Stalled: true})
		r.writers.burst(t, 3)
		r.killAPIServer(t)
		behind.Reset()
		behind.Heal()
	})
	stop := r.sendNewcomers(t)
	defer stop()
	must(t, r.cluster.StartAPIServer(t.Context()))
	r.truth.follow(t)
	if r.cluster.APIServerPID() == pid {
		t.Errorf("kube-apiserver is still process %d", pid)
	}
}

// sendNewcomers keeps making reads for which no gateway has a lease. A kube-apiserver
// that is starting denies everything until it has read its RBAC rules, which takes too
// short a time for the roamers to be sure to meet it.
func (r *run) sendNewcomers(t *testing.T) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for _, caller := range callers {
		for _, m := range []mode{staleList, staleWatch} {
			running.Go(func() {
				for ; ctx.Err() == nil; sleep(ctx, 50*time.Millisecond) {
					q := plain(all(pods), m)
					q.caller, q.fields = caller, fields.OneTermEqualSelector("metadata.name", string(uuid.NewUUID()))
					r.reader("newcomer").sendWithin(ctx, time.Second, r.stock, q)
				}
			})
		}
	}
	return func() {
		cancel()
		running.Wait()
	}
}

func (r *run) killAPIServer(t *testing.T) {
	t.Helper()
	r.writers.pause(t)
	r.truth.stop()
	must(t, r.cluster.KillAPIServer())
}

// killGateway kills one replica, so that its clients move to the other, which has not yet
// reached their revisions.
func (r *run) killGateway(t *testing.T) {
	r.links[r.stock].Set(proxy.Condition{Stalled: true})
	lagsAt := r.cluster.revision(t)
	r.writers.burst(t, 5)

	var moving []*follower
	for _, w := range r.cohort.witnesses {
		if w.replicas[0] == r.wary {
			moving = append(moving, w)
		}
	}
	eventually(t, func() error {
		for _, w := range moving {
			if w.position() <= lagsAt {
				return fmt.Errorf("%s has not passed revision %d", w.name, lagsAt)
			}
		}
		return nil
	})
	r.wary.kill()
	eventually(t, func() error {
		for _, w := range moving {
			if open, _ := w.watching(); open == nil || open.replica != r.stock.name || open.rv <= lagsAt {
				return fmt.Errorf("%s has not resumed on the replica that lags at %d", w.name, lagsAt)
			}
		}
		return nil
	})

	r.links[r.stock].Set(proxy.Condition{Delay: 300 * time.Millisecond})
	r.wary.restart(t)
	r.links[r.stock].Heal()
}

// restoreEtcd restores etcd from a backup, and makes no write afterwards. The gateways must
// notice the restore without the help of an event.
func (r *run) restoreEtcd(t *testing.T) {
	r.restore(t, func() {})
	r.cohort.awaitExpiry(t)
	r.awaitMirrors(t)
}

// restoreEtcdAndOvertake restores etcd, and keeps the gateways cut off while new writes raise
// its revision again, so that a lower revision does not reveal the restore. One gateway comes
// back when etcd is at the very revision of one of its mirrors, and the other when etcd has
// passed every mirror.
func (r *run) restoreEtcdAndOvertake(t *testing.T) {
	level := mirror{r.stock, pods, form{}}
	var mirrorAt uint64
	reached := r.restore(t, func() {
		r.setLinks(proxy.Condition{Cut: true})
		mirrorAt = r.list(t, level, staleList).page.rv
	})

	for r.cluster.revision(t) < mirrorAt {
		r.writers.touch(t, pick(r.random, resources))
	}
	r.comeBack(t, r.stock)
	for r.cluster.revision(t) <= reached {
		r.writers.burst(t, 2)
	}
	r.comeBack(t, r.wary)
	r.writers.resume()
	r.cohort.awaitExpiry(t)
}

// comeBack heals a replica's link and at once makes consistent lists, before the replica has
// had time to notice the restore by itself.
func (r *run) comeBack(t *testing.T, replica *replica) {
	r.links[replica].Heal()
	var running sync.WaitGroup
	for _, m := range r.mirrors() {
		if m.replica == replica {
			running.Go(func() { r.list(t, m, consistentList) })
		}
	}
	running.Wait()
}

// restore takes a backup, shows the clients more writes, and goes back to the
// backup. It calls whileDown in between, and returns the revision that was lost.
func (r *run) restore(t *testing.T, whileDown func()) (reached uint64) {
	t.Helper()
	r.writers.pause(t)
	backup, err := r.cluster.BackUpEtcd(t.Context())
	must(t, err)
	backedUp := r.cluster.revision(t)

	r.writers.burst(t, 12) // well above the writes that kube-apiserver makes as it starts
	r.writers.pause(t)
	r.cohort.awaitConvergence(t)
	r.killAPIServer(t)
	reached = r.cluster.revision(t)
	whileDown()

	r.truth.fork(reached, backedUp)
	must(t, r.cluster.RestoreEtcd(t.Context(), backup))
	r.truth.follow(t)
	if now := r.cluster.revision(t); now >= reached {
		t.Fatalf("the restore did not take etcd back: it went from revision %d to %d", reached, now)
	}
	return reached
}

// revokeRBAC takes away the gateway's right to list and watch, then its other rights, and then
// grants them all again.
func (r *run) revokeRBAC(t *testing.T) {
	// kube-apiserver checks a watch only when it begins.
	reconnect := func() {
		for _, l := range r.links {
			l.Reset()
		}
	}
	r.cluster.revoke(t, readRole)
	reconnect()
	for _, m := range r.mirrors() {
		eventually(t, func() error {
			if list := r.list(t, m, staleList); !list.accepted || list.source != fromUpstream {
				return fmt.Errorf("a resource that may not be mirrored is not forwarded: %s", list)
			}
			return nil
		})
	}

	r.cluster.revoke(t, serveRole)
	reconnect()
	sleep(t.Context(), shortLease+time.Second)
	r.cluster.grant(t, serveRole)
	r.cluster.grant(t, readRole)

	// The gateways wait a while before they try to mirror again. Meanwhile the writers keep
	// writing.
	for _, m := range r.mirrors() {
		eventually(t, func() error {
			if list := r.list(t, m, staleList); list.source != fromMirror {
				sleep(t.Context(), 250*time.Millisecond)
				return fmt.Errorf("the mirror is not back: %s", list)
			}
			return nil
		})
	}
}
