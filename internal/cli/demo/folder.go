package demo

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubefan/kubefan/internal/sandbox"
)

// A folder is the user's --dir. It may hold files of theirs, so the demo only appends to the log,
// and replaces or removes a kubeconfig only if it describes a sandbox and nothing else.
type folder struct {
	lock       *os.File // the folder itself, locked against a second demo
	log        *os.File
	kubeconfig string // an absolute path; the file exists only while the demo serves
}

// claimFolder creates and locks the folder, and opens the log in it.
func claimFolder(dir string) (*folder, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("%w: choose another --dir", err)
	}
	f := &folder{kubeconfig: filepath.Join(dir, "kubeconfig")}
	if f.lock, err = os.Open(dir); err != nil {
		return nil, fmt.Errorf("%w: choose another --dir", err)
	}
	if err := f.prepare(dir); err != nil {
		f.lock.Close()
		return nil, fmt.Errorf("%w: choose another --dir", err)
	}
	return f, nil
}

func (f *folder) prepare(dir string) error {
	// Any other failure is a file system without locks, which need not stop a demo.
	if err := syscall.Flock(int(f.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return fmt.Errorf("a demo is already running in %s", dir)
	}
	err := f.removeKubeconfig() // left by a demo that was killed
	if err != nil {
		return err
	}
	f.log, err = os.OpenFile(filepath.Join(dir, "gateway.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	return err
}

func (f *folder) release() {
	_ = f.removeKubeconfig() // if the user has added to it meanwhile, it stays
	f.log.Close()
	f.lock.Close()
}

func (f *folder) removeKubeconfig() error {
	if _, err := os.Lstat(f.kubeconfig); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	config, err := clientcmd.LoadFromFile(f.kubeconfig)
	if err != nil || len(config.Clusters) != 1 || len(config.AuthInfos) != 1 || config.Clusters[sandbox.KubeconfigName] == nil {
		return fmt.Errorf("%s is not the demo's to replace", f.kubeconfig)
	}
	return os.Remove(f.kubeconfig)
}
