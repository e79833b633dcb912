package sandbox

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"
)

// The control plane's go.mod and go.sum. Under their usual names they would make this folder a
// module of its own.
var (
	//go:embed controlplane.mod
	moduleFile []byte
	//go:embed controlplane.sum
	moduleSums []byte
)

//go:embed hollow/main.go
var hollowKubeletSource []byte

// kubernetesVersion is the version that moduleFile pins.
var kubernetesVersion = version.MustParseSemantic(
	string(regexp.MustCompile(`k8s\.io/kubernetes (v\S+)`).FindSubmatch(moduleFile)[1]))

// A program is one of the tools of moduleFile, or else the bundle's own sourceFile.
type program struct{ name, importPath string }

const sourceFile = "main.go"

// A bundle is some programs that are built together, into one folder.
type bundle struct {
	name, title string
	duration    string // of a cold build on two cores
	programs    []program
	source      []byte // of sourceFile, if that is among the programs
}

var (
	controlPlane = bundle{"controlplane", "etcd, kube-apiserver and kubectl", "8 minutes", []program{
		{"etcd", "go.etcd.io/etcd/server/v3"},
		{"kube-apiserver", "k8s.io/kubernetes/cmd/kube-apiserver"},
		{"kubectl", "k8s.io/kubernetes/cmd/kubectl"},
	}, nil}
	controllerManager = bundle{"controllermanager", "kube-controller-manager", "a minute more than the control plane", []program{
		{"kube-controller-manager", "k8s.io/kubernetes/cmd/kube-controller-manager"},
	}, nil}
	kubelets = bundle{"kubelets", "a hollow kubelet and kube-scheduler", "a minute more than the control plane", []program{
		{"hollow-kubelet", sourceFile},
		{"kube-scheduler", "k8s.io/kubernetes/cmd/kube-scheduler"},
	}, hollowKubeletSource}
)

// heartbeat is how often a long step of the build says that it is still going.
const heartbeat = 30 * time.Second

// linkerFlags stamp the version, from which kube-apiserver decides which features are on.
func linkerFlags() string {
	return fmt.Sprintf("-s -w -X %[1]s.gitVersion=v%[2]s -X %[1]s.gitMajor=%[3]d -X %[1]s.gitMinor=%[4]d",
		"k8s.io/component-base/version", kubernetesVersion, kubernetesVersion.Major(), kubernetesVersion.Minor())
}

// folder is named after everything that decides its contents.
func (b bundle) folder() string {
	digest := sha256.Sum256(slices.Concat(moduleFile, moduleSums, []byte(linkerFlags()), b.source))
	return fmt.Sprintf("%s-v%s-%s-%s-%x", b.name, kubernetesVersion, runtime.GOOS, runtime.GOARCH, digest[:6])
}

// ensure returns the bundle's folder in the user's cache folder, building it first if need be.
func (b bundle) ensure(ctx context.Context, progress io.Writer) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("nowhere to keep %s (set %s to use your own): %w", b.title, assetsVariable, err)
	}
	if progress == nil {
		progress = os.Stderr
	}
	dir := filepath.Join(cache, "kubefan", b.folder())
	if b.isIn(dir) == nil {
		return dir, nil
	}
	if err := b.buildOnce(ctx, dir, progress); err != nil {
		return "", fmt.Errorf("building %s: %w", b.title, err)
	}
	return dir, b.isIn(dir)
}

// isIn fails unless all the programs are in dir, which is absolute, and executable.
func (b bundle) isIn(dir string) error {
	for _, program := range b.programs {
		path := filepath.Join(dir, program.name)
		if _, err := exec.LookPath(path); err != nil {
			return fmt.Errorf("%s is missing or not executable", path)
		}
	}
	return nil
}

// buildOnce builds the programs into dir, unless another caller does so first.
// dir appears whole or not at all.
func (b bundle) buildOnce(ctx context.Context, dir string, progress io.Writer) error {
	if _, err := exec.LookPath("go"); err != nil {
		return fmt.Errorf("there is no go command on PATH: install Go, or set %s to a folder with %s", assetsVariable, b.title)
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return err
	}
	lock, err := lockFile(ctx, dir+".lock", progress)
	if err != nil {
		return err
	}
	defer lock.Close()
	if b.isIn(dir) == nil {
		return nil
	}

	// The lock makes a fixed name safe, and a fixed name lets us clear away a killed build.
	workDir := dir + ".partial"
	if err := errors.Join(os.RemoveAll(workDir), os.RemoveAll(dir)); err != nil {
		return err
	}
	defer os.RemoveAll(workDir)

	fmt.Fprintf(progress, "Building %s (Kubernetes v%s) into %s\n", b.title, kubernetesVersion, dir)
	fmt.Fprintf(progress, "This happens once, and takes about %s on two cores. An interrupted build resumes where it stopped.\n", b.duration)
	if err := b.build(ctx, workDir, progress); err != nil {
		return err
	}
	return os.Rename(filepath.Join(workDir, "bin"), dir)
}

// lockFile takes an exclusive lock, which lasts until the file is closed or this process dies.
func lockFile(ctx context.Context, path string, progress io.Writer) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	announce := sync.OnceFunc(func() {
		fmt.Fprintln(progress, "Waiting for another process that is building the control plane.")
	})
	err = wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(context.Context) (bool, error) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			announce()
			return false, nil
		}
		return err == nil, err
	})
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return file, nil
}

// build leaves the programs in workDir/bin.
func (b bundle) build(ctx context.Context, workDir string, progress io.Writer) error {
	err := errors.Join(
		os.MkdirAll(filepath.Join(workDir, "tmp"), 0o750),
		writeFiles(workDir, map[string][]byte{"go.mod": moduleFile, "go.sum": moduleSums, sourceFile: b.source}),
	)
	if err != nil {
		return err
	}
	began := time.Now()
	for i, program := range b.programs {
		fmt.Fprintf(progress, "  [%d/%d] downloading and compiling %s\n", i+1, len(b.programs), program.name)

		// Flags given here win over the user's GOFLAGS. The rest of the environment is kept, for
		// the sake of the user's module proxy and build cache.
		cmd := exec.Command("go", "build", "-mod=readonly", "-buildvcs=false", "-ldflags="+linkerFlags(),
			"-o", filepath.Join("bin", program.name), program.importPath)
		cmd.Dir = workDir
		cmd.Env = append(cmd.Environ(), "GOWORK=off", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH,
			"GOTMPDIR="+filepath.Join(workDir, "tmp"))
		compiler, err := startProcess(cmd, filepath.Join(workDir, program.name+".log"))
		if err != nil {
			return err
		}
		if err := awaitCompiler(ctx, compiler, began, progress); err != nil {
			return err
		}
	}
	fmt.Fprintf(progress, "Built %s in %s.\n", b.title, time.Since(began).Round(time.Second))
	return nil
}

func awaitCompiler(ctx context.Context, compiler *process, began time.Time, progress io.Writer) error {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-compiler.exited:
			if !compiler.cmd.ProcessState.Success() {
				return compiler.exitError()
			}
			return nil
		case <-ticker.C:
			fmt.Fprintf(progress, "        still going, %s so far\n", time.Since(began).Round(time.Second))
		case <-ctx.Done():
			return errors.Join(ctx.Err(), compiler.kill())
		}
	}
}
