package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	secretsPath = "/api/v1/namespaces/" + podNamespace + "/secrets"
	// readerNode has one pod, which mounts the first Secret.
	readerNode = "reader"
	// burstCallers is the most readers that arrive at once.
	burstCallers = 40
)

// clientDefaults is the format that client-go asks for.
var clientDefaults = format{encoding: protobufEncoding, gzip: true}

// A secretReader makes reads of Secrets that must reflect the writes up to a revision, and checks
// their answers. Each read returns how long its answer took to arrive.
type secretReader struct {
	*client
	secrets   int
	lastWrite func() uint64
}

// A burst is a number of readers that arrive at once.
type burst struct {
	work       string
	readers    int
	read       func(secretReader, context.Context) (time.Duration, error)
	percentile int
	allowance  time.Duration // beyond one and a half times kube-apiserver's figure
}

// consistentReads measures how long the reads take that need a proof.
func consistentReads(ctx context.Context, r *rig) (res result, err error) {
	secrets := r.scaled(2000)
	bursts := []burst{
		{"40 streaming lists by name at once: p95", burstCallers, secretReader.streamOne, 95, 150 * time.Millisecond},
		{fmt.Sprintf("6 lists of %d Secrets at once: p95", secrets), 6, secretReader.listAll, 95, 150 * time.Millisecond},
		{"the same, not older than a revision from another server", 6, secretReader.listNotOlder, 95, 150 * time.Millisecond},
		{"a get, for kubefan in a node's view: p95", 1, secretReader.getInView, 95, 150 * time.Millisecond},
		{fmt.Sprintf("one list of %d Secrets alone, in JSON: median", secrets/secretTeams), 1, secretReader.listTeam, 50, 10 * time.Millisecond},
	}
	rates := []int{r.scaled(100), r.scaled(1000)}
	type measured struct {
		times []time.Duration // for each burst
		cpu   []time.Duration // of kube-apiserver, for each second of each rate
	}
	measure := func(s *server) (m measured, err error) {
		clients, err := r.connectCrowd(ctx, s, burstCallers)
		if err != nil {
			return m, err
		}
		defer clients.close()
		err = r.whileAnotherIsWritten(ctx, func(lastWrite func() uint64) error {
			readers := make([]secretReader, len(clients))
			for i, c := range clients {
				readers[i] = secretReader{c, secrets, lastWrite}
			}
			for _, b := range bursts {
				took, err := b.measure(ctx, readers, r.scaled(30))
				if m.times = append(m.times, took); err != nil {
					return fmt.Errorf("%s: %w", b.work, err)
				}
			}
			for _, rate := range rates {
				cpu, err := r.cpuForReaders(ctx, readers, rate)
				if m.cpu = append(m.cpu, cpu); err != nil {
					return fmt.Errorf("%d readers a second: %w", rate, err)
				}
			}
			return nil
		})
		return m, err
	}

	defer func() { err = errors.Join(err, r.deleteReadersObjects(ctx)) }()
	if err := r.createReadersObjects(ctx, secrets); err != nil {
		return res, err
	}
	all, err := onEach(ctx, measure, r.direct, r.gateway())
	if err != nil {
		return res, err
	}
	direct, gateway := all[0], all[1]
	for i, b := range bursts {
		bound := (direct.times[i]*3/2 + b.allowance).Round(time.Millisecond)
		res.add(absolute(b.work, duration(direct.times[i]), duration(gateway.times[i]), atMost(bound.Seconds()), " s"))
	}
	flat := atMost(math.Round(gateway.cpu[0].Seconds()*1250) / 1000)
	res.add(
		absolute(fmt.Sprintf("%d lists by name a second: kube-apiserver's CPU each second", rates[0]), duration(direct.cpu[0]), duration(gateway.cpu[0]), target{}, ""),
		absolute(fmt.Sprintf("the same for %d a second", rates[1]), duration(direct.cpu[1]), duration(gateway.cpu[1]), flat, " s"),
	)
	res.note("Every answer of kubefan's came from its mirror. kube-apiserver's CPU includes the %d other writes a second.", otherWritesPerSecond)
	return res, nil
}

func (c *cluster) createReadersObjects(ctx context.Context, secrets int) error {
	if _, err := c.createSecrets(ctx, secrets); err != nil {
		return err
	}
	pod := newPod(0)
	pod.Name, pod.Spec.NodeName, pod.Spec.ImagePullSecrets = readerNode, readerNode, []corev1.LocalObjectReference{{Name: secretName(0)}}
	return c.runPod(ctx, pod)
}

func (c *cluster) deleteReadersObjects(ctx context.Context) error {
	core, now := c.admin.CoreV1(), *metav1.NewDeleteOptions(0)
	return errors.Join(core.Pods(podNamespace).Delete(ctx, readerNode, now), core.Secrets(podNamespace).DeleteCollection(ctx, now, metav1.ListOptions{}))
}

// measure repeats the burst at random moments. The first two, which open leases and mirrors, do not count.
func (b burst) measure(ctx context.Context, readers []secretReader, repeats int) (time.Duration, error) {
	const warmUps = 2
	times := make([]time.Duration, (warmUps+repeats)*b.readers)
	for these := range slices.Chunk(times, b.readers) {
		if err := sleep(ctx, 100*time.Millisecond+rand.N(150*time.Millisecond)); err != nil {
			return 0, err
		}
		err := inParallel(b.readers, b.readers, func(i int) (err error) {
			these[i], err = b.read(readers[i], ctx)
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	times = times[warmUps*b.readers:]
	slices.Sort(times)
	return times[(len(times)-1)*b.percentile/100], nil
}

// cpuForReaders returns what kube-apiserver spends each second while readers arrive at random, at some rate.
func (r *rig) cpuForReaders(ctx context.Context, readers []secretReader, rate int) (time.Duration, error) {
	read := func(span time.Duration) error {
		reads, reading := errgroup.WithContext(ctx)
		for start, at := time.Now(), time.Duration(0); at < span && sleep(reading, time.Until(start.Add(at))) == nil; {
			at += time.Duration(rand.ExpFloat64() * float64(time.Second) / float64(rate))
			reads.Go(func() error {
				_, err := readers[rand.N(len(readers))].listOne(reading)
				return err
			})
		}
		return reads.Wait()
	}
	const seconds = 6
	if err := errors.Join(read(2*time.Second), r.apiServer().collectGarbage(ctx)); err != nil {
		return 0, err
	}
	cpu, err := r.apiServer().cpuDuring(ctx, func() error { return read(seconds * time.Second) })
	return cpu / seconds, err
}

func (c secretReader) anyName() url.Values {
	return url.Values{"fieldSelector": {"metadata.name=" + secretName(rand.N(c.secrets))}}
}

// streamOne reads one Secret as a kubelet does.
func (c secretReader) streamOne(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	written, start := c.lastWrite(), time.Now()
	s, err := c.streamingList(ctx, secretsPath, c.anyName())
	if err != nil {
		return 0, err
	}
	objects, version, err := s.readState()
	return time.Since(start), cmp.Or(err, checkFresh(objects, 1, version, written))
}

func (c secretReader) listOne(ctx context.Context) (time.Duration, error) {
	return c.listSome(ctx, clientDefaults, c.anyName(), 1)
}

func (c secretReader) listAll(ctx context.Context) (time.Duration, error) {
	return c.listSome(ctx, clientDefaults, nil, c.secrets)
}

func (c secretReader) listNotOlder(ctx context.Context) (time.Duration, error) {
	written := c.lastWrite()
	c.lastWrite = func() uint64 { return written }
	query := url.Values{"resourceVersion": {fmt.Sprint(written)}, "resourceVersionMatch": {string(metav1.ResourceVersionMatchNotOlderThan)}}
	return c.listSome(ctx, clientDefaults, query, c.secrets)
}

// listTeam lists as the Python client does.
func (c secretReader) listTeam(ctx context.Context) (time.Duration, error) {
	return c.listSome(ctx, format{encoding: jsonEncoding}, url.Values{"labelSelector": {teamLabel + "=0"}}, (c.secrets+secretTeams-1)/secretTeams)
}

func (c secretReader) listSome(ctx context.Context, f format, query url.Values, want int) (time.Duration, error) {
	written, start := c.lastWrite(), time.Now()
	response, err := c.read(ctx, secretsPath, f, query)
	if err != nil {
		return 0, err
	}
	body, err := readBody(response)
	if err == nil {
		body, err = f.unpack(body)
	}
	took := time.Since(start)
	objects, version := f.summary(body)
	return took, cmp.Or(err, checkFresh(objects, want, version, written))
}

func checkFresh(objects, want int, version, written uint64) error {
	if objects != want || version < written {
		return fmt.Errorf("got %d objects at revision %d, want %d at %d or later", objects, version, want, written)
	}
	return nil
}

func (c secretReader) getInView(ctx context.Context) (time.Duration, error) {
	path, start := secretsPath+"/"+secretName(0), time.Now()
	if c.server.source != "" {
		path = "/views/node/" + readerNode + path
	}
	response, err := c.read(ctx, path, clientDefaults, nil)
	if err != nil {
		return 0, err
	}
	body, err := readBody(response)
	if name := field(unwrap(body), metadataField, nameField); err == nil && string(name) != secretName(0) {
		err = fmt.Errorf("got the Secret %q", name)
	}
	return time.Since(start), err
}
