package robustness

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/sandbox"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// troubleTwoServers moves the gateways to a balancer in front of two new kube-apiservers. One of
// them hangs, then one is behind etcd, and then they restart in turn. The writers and the truth
// stay with the cluster's own.
func (r *run) troubleTwoServers(t *testing.T) {
	var servers [2]*sandbox.Replica
	var etcdLinks [2]*proxy.Link
	for i := range servers {
		etcd, link := proxy.StartLink(t, &rest.Config{Host: r.cluster.EtcdURL()})
		server, err := r.cluster.StartReplica(t.Context(), "--etcd-servers="+etcd.Host)
		must(t, err)
		defer func() { must(t, server.Stop()) }()
		servers[i], etcdLinks[i] = server, link
	}
	balancer, err := sandbox.StartBalancer(t.Context(), servers[0].ConfigFor(r.cluster.gateway), servers[1].ConfigFor(r.cluster.gateway))
	must(t, err)
	defer balancer.Stop()
	r.moveGateways(t, balancer.Address())
	defer r.moveGateways(t, strings.TrimPrefix(r.cluster.gateway.Host, "https://"))

	expiries := r.cohort.witnessExpiries()
	must(t, pick(r.random, servers[:]).Hang(func() { r.awaitWitnesses(t) }))
	if now := r.cohort.witnessExpiries(); now != expiries {
		t.Errorf("%d watches of a mirror got 410 while one server hung", now-expiries)
	}

	lagging := pick(r.random, etcdLinks[:])
	lagging.Set(proxy.Condition{Delay: 1500 * time.Millisecond})
	r.awaitWitnesses(t)
	lagging.Heal()

	for _, server := range servers {
		must(t, server.ShutDown(t.Context()))
		r.awaitWitnesses(t)
		must(t, server.Start(t.Context()))
	}
}

// moveGateways breaks the gateways' connections, and sends the next ones to another address.
func (r *run) moveGateways(t *testing.T, address string) {
	t.Helper()
	for _, l := range r.links {
		l.SetTarget(address)
		l.Reset()
	}
	r.awaitWitnesses(t)
}

// awaitWitnesses returns once every mirror's witness has heard of a write that comes after the call.
func (r *run) awaitWitnesses(t *testing.T) {
	t.Helper()
	before := r.cluster.revision(t)
	eventually(t, func() error {
		r.writers.burst(t, 1)
		for _, w := range r.cohort.witnesses {
			if _, heard := w.watching(); !heard || w.position() <= before {
				sleep(t.Context(), 250*time.Millisecond)
				return fmt.Errorf("%s has not passed revision %d", w.name, before)
			}
		}
		return nil
	})
}

func (c *cohort) witnessExpiries() (n int) {
	for _, w := range c.witnesses {
		n += w.expiries()
	}
	return n
}
