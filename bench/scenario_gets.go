package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

const (
	secretSize = 1 << 10
	// teamLabel has one of secretTeams values on each Secret.
	teamLabel, secretTeams = "team", 10
	// getRounds is how often each way of getting is timed. The median is reported.
	getRounds = 9
)

func secretName(i int) string { return fmt.Sprintf("credentials-%04d", i) }

// A getter returns the first n Secrets in JSON, and how long they took to arrive.
type getter func(ctx context.Context, c *client, n int, resourceVersion string) ([]string, time.Duration, error)

// fetched is how long it took to get every Secret from one server.
type fetched struct {
	first      time.Duration // consistent, as the caller's first request
	stale      time.Duration // at resourceVersion 0
	consistent time.Duration
}

// bulkGet compares one bulk get with as many plain gets from kube-apiserver, one
// after another on an open connection.
func bulkGet(ctx context.Context, r *rig) (res result, err error) {
	uids, err := r.createSecrets(ctx, max(r.scaled(500), 16)) // fewer would not start a mirror
	if err != nil {
		return res, err
	}
	direct, err := on(ctx, r.direct, func(s *server) (fetched, error) { return measureGets(ctx, r, s, getOneByOne, uids) })
	if err != nil {
		return res, err
	}
	gateway, err := on(ctx, r.gateway(), func(s *server) (fetched, error) { return measureGets(ctx, r, s, getInBulk, uids) })
	if err != nil {
		return res, err
	}

	res.add(
		versus(fmt.Sprintf("%d Secrets at resourceVersion 0, leases held: time", len(uids)),
			duration(direct.stale), duration(gateway.stale), figure{}, atLeast(10)),
		versus("consistent, leases held", duration(direct.consistent), duration(gateway.consistent), figure{}, target{}),
		versus("consistent and cold: no mirror, no leases", duration(direct.first), duration(gateway.first), figure{}, target{}),
	)
	res.note("kube-apiserver gets one request after another with the same resourceVersion, unthrottled. Both answer in JSON.")
	res.note("A Secret has %s of data. The cold figure is of one get, and the others are medians of %d.", size(secretSize), getRounds)
	return res, nil
}

// createSecrets returns the UIDs of n new Secrets.
func (c *cluster) createSecrets(ctx context.Context, n int) ([]string, error) {
	uids := make([]string, n)
	return uids, inParallel(n, 16, func(i int) error {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: secretName(i)}, Data: map[string][]byte{"key": make([]byte, secretSize)}}
		secret.Labels = map[string]string{teamLabel: fmt.Sprint(i % secretTeams)}
		_, _ = rand.Read(secret.Data["key"]) // never fails
		created, err := c.admin.CoreV1().Secrets(podNamespace).Create(ctx, secret, metav1.CreateOptions{})
		if err == nil {
			uids[i] = string(created.UID)
		}
		return err
	})
}

func measureGets(ctx context.Context, r *rig, s *server, get getter, uids []string) (cost fetched, err error) {
	clients, err := r.connectCrowd(ctx, s, 1)
	if err != nil {
		return cost, err
	}
	defer clients.close()

	median := func(rounds int, resourceVersion string) (time.Duration, error) {
		times := make([]time.Duration, rounds)
		for round := range times {
			secrets, took, err := get(ctx, clients[0], len(uids), resourceVersion)
			if err != nil {
				return 0, err
			}
			if !slices.EqualFunc(secrets, uids, func(secret, uid string) bool { return gjson.Get(secret, "metadata.uid").Str == uid }) {
				return 0, fmt.Errorf("the %d results are not the %d Secrets in order: %.300q", len(secrets), len(uids), secrets[:min(len(secrets), 1)])
			}
			times[round] = took
		}
		slices.Sort(times)
		return times[rounds/2], nil
	}
	if cost.first, err = median(1, ""); err != nil {
		return cost, err
	}
	if cost.consistent, err = median(getRounds, ""); err != nil {
		return cost, err
	}
	_, err = s.cpuDuring(ctx, func() (err error) { // for its profile
		cost.stale, err = median(getRounds, "0")
		return err
	})
	return cost, err
}

func getOneByOne(ctx context.Context, c *client, n int, resourceVersion string) ([]string, time.Duration, error) {
	secrets := make([]string, n)
	start := time.Now()
	for i := range secrets {
		body, err := c.request(ctx, http.MethodGet, "/api/v1/namespaces/"+podNamespace+"/secrets/"+secretName(i)+"?resourceVersion="+resourceVersion, nil)
		if err != nil {
			return nil, 0, err
		}
		secrets[i] = string(body)
	}
	return secrets, time.Since(start), nil
}

func getInBulk(ctx context.Context, c *client, n int, resourceVersion string) (secrets []string, took time.Duration, err error) {
	start := time.Now()
	request := v1alpha1.BulkGetOperation{TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.BulkGetOperationKind}}
	for i := range n {
		request.Operations = append(request.Operations, v1alpha1.GetOperation{
			Resource:  metav1.GroupVersionResource{Version: "v1", Resource: "secrets"},
			Namespace: podNamespace, Name: secretName(i), Options: metav1.ListOptions{ResourceVersion: resourceVersion},
		})
	}
	body, err := json.Marshal(request)
	if err != nil {
		return nil, 0, err
	}
	if body, err = c.request(ctx, http.MethodPost, v1alpha1.Path, body); err != nil {
		return nil, 0, err
	}
	took = time.Since(start)

	for _, result := range gjson.GetBytes(body, "results").Array() {
		secrets = append(secrets, cmp.Or(result.Get("object").Raw, result.Raw))
	}
	return secrets, took, nil
}
