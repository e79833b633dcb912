package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
)

const (
	etcdDataDir    = "etcd"
	etcdQuotaBytes = 8 << 30

	// compactionKey is where kube-apiserver records and looks for the last compaction.
	compactionKey = "compact_rev_key"
)

// A Backup is a copy of etcd's data in the sandbox's folder. It can be restored many times.
type Backup struct {
	dir string
}

func (s *Sandbox) startEtcd(ctx context.Context) error {
	clientURL, peerURL := s.etcdClientPort.url("http"), s.etcdPeerPort.url("http")
	cmd := exec.Command(s.binaries.Etcd,
		"--name=sandbox",
		"--data-dir="+s.path(etcdDataDir),
		"--listen-client-urls="+clientURL,
		"--advertise-client-urls="+clientURL,
		"--listen-peer-urls="+peerURL,
		"--initial-advertise-peer-urls="+peerURL,
		"--initial-cluster=sandbox="+peerURL,
		"--quota-backend-bytes="+strconv.FormatInt(etcdQuotaBytes, 10),
		"--unsafe-no-fsync",
		// A lone member need not wait a second before it elects itself.
		"--heartbeat-interval=20",
		"--election-timeout=200",
		"--log-level=warn",
	)
	// etcd reads settings from ETCD_* variables, and the user's are not meant for this one.
	cmd.Env = []string{}
	etcd, err := startProcess(cmd, s.path("etcd.log"))
	if err != nil {
		return err
	}
	s.etcd.Store(etcd)
	return etcd.awaitReady(ctx, func(ctx context.Context) error {
		_, err := s.EtcdRevision(ctx)
		return err
	})
}

// EtcdURL returns where kube-apiserver reaches etcd.
func (s *Sandbox) EtcdURL() string { return s.etcdClientPort.url("http") }

// EtcdRevision returns etcd's current revision, which no resourceVersion exceeds.
func (s *Sandbox) EtcdRevision(ctx context.Context) (int64, error) {
	return s.callEtcd(ctx, "range", etcdRequest{Key: []byte(compactionKey)})
}

// CompactEtcd discards etcd's history up to the current revision, as kube-apiserver does every
// five minutes. kube-apiserver's watch cache keeps a history of its own, so a watch from an old
// resourceVersion is sure to get 410 only after a restart.
func (s *Sandbox) CompactEtcd(ctx context.Context) error {
	revision, err := s.EtcdRevision(ctx)
	if err != nil {
		return err
	}
	record := etcdRequest{Key: []byte(compactionKey), Value: strconv.AppendInt(nil, revision, 10)}
	if _, err := s.callEtcd(ctx, "put", record); err != nil {
		return err
	}
	_, err = s.callEtcd(ctx, "compaction", etcdRequest{Revision: revision, Physical: true})
	return err
}

// BackUpEtcd copies etcd's data, with every write that has finished. etcd pauses for the copy,
// but no connection breaks.
func (s *Sandbox) BackUpEtcd(ctx context.Context) (Backup, error) {
	if err := ctx.Err(); err != nil {
		return Backup{}, err
	}
	dir, err := os.MkdirTemp(s.dir, "etcd-backup-")
	if err == nil {
		err = s.etcd.Load().whileFrozen(func() error {
			return os.CopyFS(dir, os.DirFS(s.path(etcdDataDir)))
		})
	}
	if err != nil {
		return Backup{}, fmt.Errorf("backing up etcd: %w", err)
	}
	return Backup{dir: dir}, nil
}

// RestoreEtcd kills both processes and starts them again on the backup's data. The revision goes
// back with the data, so later writes reuse resourceVersions that clients have already seen.
func (s *Sandbox) RestoreEtcd(ctx context.Context, backup Backup) error {
	if backup.dir == "" {
		return errors.New("restoring etcd: the backup is not from BackUpEtcd")
	}
	if err := s.killBoth(); err != nil {
		return err
	}
	if err := os.RemoveAll(s.path(etcdDataDir)); err != nil {
		return fmt.Errorf("restoring etcd: %w", err)
	}
	if err := os.CopyFS(s.path(etcdDataDir), os.DirFS(backup.dir)); err != nil {
		return fmt.Errorf("restoring etcd: %w", err)
	}
	if err := s.startEtcd(ctx); err != nil {
		return err
	}
	return s.StartAPIServer(ctx)
}

// An etcdRequest has the fields that we use of etcd's range, put and compaction requests.
type etcdRequest struct {
	Key      []byte `json:"key,omitempty"`
	Value    []byte `json:"value,omitempty"`
	Revision int64  `json:"revision,omitempty,string"`
	Physical bool   `json:"physical,omitempty"`
}

// callEtcd calls a method of etcd's KV service through its JSON gateway, and returns the revision
// of the answer.
func (s *Sandbox) callEtcd(ctx context.Context, method string, arguments etcdRequest) (int64, error) {
	body, err := json.Marshal(arguments)
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.etcdClientPort.url("http")+"/v3/kv/"+method, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, fmt.Errorf("etcd %s: %w", method, err)
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return 0, fmt.Errorf("etcd %s: %w", method, err)
	}
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("etcd %s: %s: %s", method, response.Status, bytes.TrimSpace(body))
	}
	var answer struct {
		Header struct {
			Revision int64 `json:"revision,string"`
		} `json:"header"`
	}
	if err := json.Unmarshal(body, &answer); err != nil {
		return 0, fmt.Errorf("etcd %s: %w", method, err)
	}
	return answer.Header.Revision, nil
}
