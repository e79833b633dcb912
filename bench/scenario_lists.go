package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// listed is what one list costs a server.
type listed struct {
	cpu  time.Duration
	body []byte // as sent
}

// lists measures one caller that lists every pod, again and again.
func lists(f format, t target) func(context.Context, *rig) (result, error) {
	return func(ctx context.Context, r *rig) (res result, err error) {
		pods := r.scaled(2000)
		if err := r.setPods(ctx, pods); err != nil {
			return res, err
		}
		measure := func(s *server) (listed, error) { return measureLists(ctx, r, s, f, pods) }
		costs, err := onEach(ctx, measure, r.direct, r.gateway())
		if err != nil {
			return res, err
		}
		direct, gateway := costs[0], costs[1]
		if err := f.checkSamePods(direct.body, gateway.body); err != nil {
			return res, err
		}
		floor, err := on(ctx, func(ctx context.Context) (*server, error) { return r.startFloor(ctx, direct.body, nil) }, measure)
		if err != nil {
			return res, err
		}

		res.add(versus(fmt.Sprintf("list of %d pods: CPU", pods), duration(direct.cpu), duration(gateway.cpu), duration(floor.cpu), t))
		res.note("A list was %s from kube-apiserver and %s from kubefan.", size(float64(len(direct.body))), size(float64(len(gateway.body))))
		return res, nil
	}
}

func measureLists(ctx context.Context, r *rig, s *server, f format, pods int) (listed, error) {
	clients, err := r.connectCrowd(ctx, s, 1)
	if err != nil {
		return listed{}, err
	}
	defer clients.close()

	// Checking a list takes the client longer than a fast server takes to send it,
	// so one that is the same as the last, byte for byte, is not checked again.
	var checked []byte
	list := func() error {
		body, err := clients[0].list(ctx, f, "")
		if err != nil || checked != nil && bytes.Equal(body, checked) {
			return err
		}
		checked = body
		return f.checkCount(body, pods)
	}
	if err := errors.Join(list(), s.collectGarbage(ctx)); err != nil {
		return listed{}, err
	}

	// Enough lists to include several garbage collections, and enough time to
	// give a fast server a figure well above the noise.
	minLists, minTime := r.scaled(25), time.Duration(r.scaled(int(2*time.Second)))
	done := 0
	cpu, err := s.cpuDuring(ctx, func() error {
		for start := time.Now(); done < minLists || time.Since(start) < minTime; done++ {
			if err := list(); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return listed{}, err
	}
	return listed{cpu: cpu / time.Duration(done), body: checked}, nil
}

func (f format) checkCount(body []byte, want int) error {
	body, err := f.unpack(body)
	if err != nil {
		return err
	}
	if got, _ := f.summary(body); got != want {
		return fmt.Errorf("a list has %d pods, want %d", got, want)
	}
	return nil
}

// summary returns the number of items and the resourceVersion of a list that has been unpacked.
func (f format) summary(body []byte) (items int, version uint64) {
	if f.encoding == jsonEncoding {
		return int(gjson.GetBytes(body, "items.#").Int()), gjson.GetBytes(body, "metadata.resourceVersion").Uint()
	}
	for range repeated(unwrap(body), itemsField) {
		items++
	}
	version, _ = strconv.ParseUint(string(field(unwrap(body), metadataField, listVersionField)), 10, 64) // 0 if it has none
	return items, version
}

// checkSamePods compares two lists in full, with client-go's decoder.
func (f format) checkSamePods(direct, gateway []byte) error {
	var decoded [2]corev1.PodList
	for i, body := range [][]byte{direct, gateway} {
		body, err := f.unpack(body)
		if err != nil {
			return err
		}
		if err := runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, &decoded[i]); err != nil {
			return err
		}
	}
	if !equality.Semantic.DeepEqual(decoded[0].Items, decoded[1].Items) {
		return errors.New("kubefan and kube-apiserver listed different pods")
	}
	return nil
}
