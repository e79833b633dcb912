package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// A rig is what the scenarios share: the cluster and the built servers.
type rig struct {
	options
	*cluster

	dir      string // binaries, credentials and logs
	ca       []byte // vouches for the certificate of the gateway and the floor
	scenario string // the one that is running
}

func newRig(ctx context.Context, opts options) (_ *rig, err error) {
	r := &rig{options: opts}
	if r.dir, err = os.MkdirTemp("", "kubefan-bench-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.close())
		}
	}()

	fmt.Fprintln(os.Stderr, "Building kubefan")
	const module = "github.com/kubefan/kubefan"
	build := exec.CommandContext(ctx, "go", "build", "-race=false", "-o", r.dir, module+"/cmd/kubefan", module+"/bench/floor")
	if out, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the servers: %w\n%s", err, out)
	}

	var key []byte
	if r.ca, key, err = servingCertificate(); err != nil {
		return nil, err
	}
	if err := errors.Join(os.WriteFile(r.path("tls.crt"), r.ca, 0o600), os.WriteFile(r.path("tls.key"), key, 0o600)); err != nil {
		return nil, err
	}

	fmt.Fprintln(os.Stderr, "Starting the cluster")
	if r.cluster, err = startCluster(ctx); err != nil {
		return nil, err
	}
	return r, nil
}

// servingCertificate returns a self-signed certificate and its key, in PEM. The key is of the same
// kind as that of the sandbox's kube-apiserver, so that a handshake costs both servers the same.
func servingCertificate() (certificate, key []byte, _ error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().AddDate(0, 0, 1)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return nil, nil, err
	}
	key, err = keyutil.MarshalPrivateKeyToPEM(private)
	return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der}), key, err
}

func (r *rig) close() error {
	var err error
	if r.cluster != nil {
		err = r.sandbox.Stop()
	}
	return errors.Join(err, os.RemoveAll(r.dir))
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

// onOwnCluster gives a scenario a cluster that no other uses, and stops it afterwards.
func onOwnCluster(run func(context.Context, *rig) (result, error)) func(context.Context, *rig) (result, error) {
	return func(ctx context.Context, r *rig) (res result, err error) {
		own := *r
		if own.cluster, err = startCluster(ctx); err != nil {
			return res, err
		}
		defer func() { err = errors.Join(err, own.sandbox.Stop()) }()
		return run(ctx, &own)
	}
}

func (r *rig) runScenario(ctx context.Context, s scenario) outcome {
	ctx, cancel := context.WithTimeout(ctx, scenarioTimeout)
	defer cancel()

	fmt.Fprintln(os.Stderr, "Running", s.name)
	r.scenario = s.name
	start := time.Now()
	o := outcome{scenario: s.name}
	if o.err = r.grant(ctx); o.err == nil {
		o.result, o.err = s.run(ctx, r)
	}
	o.took = time.Since(start)
	return o
}

// scaled returns the share of n that -scale asks for, and at least 1.
func (r *rig) scaled(n int) int { return int(math.Ceil(float64(n) * r.scale)) }

// conditions describes what held for every scenario.
func (r *rig) conditions() string {
	s := fmt.Sprintf("kube-apiserver %s, %s, %d cores, TLS and HTTP/2 on loopback.", r.version, runtime.Version(), runtime.NumCPU())
	if r.podSizes != "" {
		s += "\n" + r.podSizes
	}
	if r.scale != 1 {
		s += fmt.Sprintf("\nRun at scale %g: the targets are meant for scale 1.", r.scale)
	}
	return s
}

// inParallel calls do for every i in [0, n), at most width at a time, until one
// fails. It does not cancel the calls in progress, so what they open stays open.
func inParallel(n, width int, do func(i int) error) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(width)
	for i := 0; i < n && failed.Err() == nil; i++ {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
