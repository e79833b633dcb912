//go:build ignore

// Command hollow-kubelet runs the real kubelet over kubemark's fake runtime, mounter and cAdvisor.
// The sandbox embeds this file and compiles it in the module of controlplane.mod, since it imports
// k8s.io/kubernetes.
//
// The kubemark command itself will not do. It serves every interface of the machine without TLS or
// authentication, sets up iptables chains, discards events, and has no logs or statistics to serve.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"time"

	cadvisorapi "github.com/google/cadvisor/lib/model"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	critesting "k8s.io/cri-api/pkg/apis/testing"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kubelet/app"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	cadvisortesting "k8s.io/kubernetes/pkg/kubelet/cadvisor/testing"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubemark"
)

var (
	name       = flag.String("name", "", "the name of the node")
	port       = flag.Int("port", 0, "the port to serve on 127.0.0.1")
	dir        = flag.String("dir", "", "a folder with tls.crt, tls.key and ca.crt, which gets events, logs/ and pods/")
	kubeconfig = flag.String("kubeconfig", "", "the server, and the node's credential")
)

func main() {
	klog.InitFlags(nil)
	flag.Parse()
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	flags, config, err := configure()
	if err != nil {
		return err
	}
	client, heartbeats, err := connect(config)
	if err != nil {
		return err
	}
	images := critesting.NewFakeImageService()
	images.SetFakeFilesystemUsage([]*cri.FilesystemUsage{{UsedBytes: &cri.UInt64Value{}}})
	hollow := kubemark.NewHollowKubelet(flags, config, client, heartbeats,
		machine{&cadvisortesting.Fake{NodeName: *name}}, images, newContainerRuntime(), cm.NewStubContainerManager())

	deps := hollow.KubeletDeps
	if deps.Recorder, err = recordTo(filepath.Join(*dir, "events")); err != nil {
		return err
	}
	if deps.TLSOptions, err = app.InitializeTLS(ctx, flags, config); err != nil {
		return err
	}
	if deps.Auth, _, err = app.BuildAuth(types.NodeName(*name), client, *config); err != nil {
		return err
	}
	hollow.Run(ctx)
	return nil
}

// configure starts from a kubelet's defaults, and turns off all that reaches beyond dir and loopback.
func configure() (*options.KubeletFlags, *kubeletconfig.KubeletConfiguration, error) {
	flags := options.NewKubeletFlags()
	flags.HostnameOverride, flags.RootDirectory, flags.CertDirectory = *name, *dir, *dir
	// A kubelet refuses a loopback address as its own, and would look one up. This leaves it to the sandbox.
	flags.CloudProvider = "external"

	config, err := options.NewKubeletConfiguration()
	if err != nil {
		return nil, nil, err
	}
	config.Address, config.Port, config.ReadOnlyPort = "127.0.0.1", int32(*port), 0
	config.TLSCertFile, config.TLSPrivateKeyFile = filepath.Join(*dir, "tls.crt"), filepath.Join(*dir, "tls.key")
	config.Authentication.X509.ClientCAFile = filepath.Join(*dir, "ca.crt")
	config.Authentication.Anonymous.Enabled, config.Authentication.Webhook.Enabled = false, true
	config.Authorization.Mode = kubeletconfig.KubeletAuthorizationModeWebhook

	config.PodLogsDir, config.VolumePluginDir = filepath.Join(*dir, "logs"), filepath.Join(*dir, "volume-plugins")
	config.ResolverConfig, config.ClusterDNS = "", []string{"127.0.0.10"}
	config.MakeIPTablesUtilChains, config.EnableSystemLogHandler, config.CgroupsPerQOS = false, false, false
	config.EvictionHard, config.LocalStorageCapacityIsolation = nil, false
	config.ContainerLogMonitorInterval.Duration = 24 * time.Hour // rotation fails on the fake OS

	// This is kubemark's period. With a kubelet's, a lost status would hold up a test for a minute.
	config.SyncFrequency.Duration = 10 * time.Second
	return flags, config, nil
}

// connect makes the two clients as a kubelet does: heartbeats have a timeout and no rate limit.
func connect(config *kubeletconfig.KubeletConfiguration) (client, heartbeats *kubernetes.Clientset, err error) {
	server, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	server.ContentType, server.QPS, server.Burst = runtime.ContentTypeProtobuf, float32(config.KubeAPIQPS), int(config.KubeAPIBurst)
	prompt := rest.CopyConfig(server)
	prompt.QPS, prompt.Timeout = -1, config.NodeStatusUpdateFrequency.Duration

	client, clientErr := kubernetes.NewForConfig(server)
	heartbeats, err = kubernetes.NewForConfig(prompt)
	return client, heartbeats, errors.Join(clientErr, err)
}

// recordTo writes each event as a line of a file. With any other type of recorder, the kubelet
// opens /dev/kmsg, which takes root.
func recordTo(path string) (*record.FakeRecorder, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	recorder := record.NewFakeRecorder(1024)
	go func() {
		for event := range recorder.Events {
			if _, err := fmt.Fprintln(file, event); err != nil {
				klog.Fatal(err)
			}
		}
	}()
	return recorder, nil
}

// A containerRuntime runs nothing, but gives each container a log file and statistics.
type containerRuntime struct{ *critesting.FakeRuntimeService }

func newContainerRuntime() containerRuntime {
	fake := critesting.NewFakeRuntimeService()
	fake.FakeStatus = &cri.RuntimeStatus{Conditions: []*cri.RuntimeCondition{
		{Type: cri.RuntimeReady, Status: true}, {Type: cri.NetworkReady, Status: true},
	}}
	return containerRuntime{fake}
}

func (r containerRuntime) CreateContainer(ctx context.Context, sandboxID string, container *cri.ContainerConfig, sandbox *cri.PodSandboxConfig) (string, error) {
	log := filepath.Join(sandbox.LogDirectory, container.LogPath)
	if err := errors.Join(os.MkdirAll(filepath.Dir(log), 0o700), os.WriteFile(log, nil, 0o600)); err != nil {
		return "", err
	}
	id, err := r.FakeRuntimeService.CreateContainer(ctx, sandboxID, container, sandbox)
	if err != nil {
		return "", err
	}
	r.Lock()
	defer r.Unlock()
	r.Containers[id].LogPath = log
	r.FakeContainerStats[id] = &cri.ContainerStats{Attributes: &cri.ContainerAttributes{Id: id, Metadata: container.Metadata}}
	return id, nil
}

// StartContainer takes about as long as a real runtime does. The kubelet reports a new pod's sandbox
// in the background, and that report can overwrite the status of a container that starts at once.
func (r containerRuntime) StartContainer(ctx context.Context, id string) error {
	time.Sleep(100 * time.Millisecond)
	return r.FakeRuntimeService.StartContainer(ctx, id)
}

// A machine has one sample for any cgroup. Without it the kubelet has no summary to give.
type machine struct{ *cadvisortesting.Fake }

func (machine) ContainerInfoV2(cgroup string, _ cadvisorapi.RequestOptions) (map[string]cadvisorapi.ContainerInfo, error) {
	return map[string]cadvisorapi.ContainerInfo{cgroup: {
		Spec:  cadvisorapi.ContainerSpec{HasMemory: true},
		Stats: []*cadvisorapi.ContainerStats{{Timestamp: time.Now(), Memory: &cadvisorapi.MemoryStats{Usage: 1 << 30, WorkingSet: 1 << 30}}},
	}}, nil
}
