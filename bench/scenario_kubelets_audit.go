package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

// auditPolicy records every read of Secrets or ConfigMaps and every review, except kube-apiserver's own.
// It records each as it arrives. kube-apiserver's metrics would count a watch only once it has ended.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete, Panic]
rules:
- {level: None, users: [system:apiserver]}
- level: Metadata
  verbs: [get, list, watch]
  resources: [{group: "", resources: [secrets, configmaps]}]
- level: Metadata
  resources: [{group: authentication.k8s.io}, {group: authorization.k8s.io}]
`

// An auditLog is kube-apiserver's record of the requests that auditPolicy selects.
type auditLog struct {
	path    string
	counted int // bytes
}

// newAuditLog returns a log in a new folder under dir, and the flags that have kube-apiserver write it.
func newAuditLog(dir string) (_ *auditLog, flags []string, err error) {
	if dir, err = os.MkdirTemp(dir, "audit-"); err != nil {
		return nil, nil, err
	}
	log, policy := &auditLog{path: filepath.Join(dir, "log")}, filepath.Join(dir, "policy.yaml")
	return log, []string{"--audit-policy-file=" + policy, "--audit-log-path=" + log.path}, os.WriteFile(policy, []byte(auditPolicy), 0o600)
}

// next counts the requests that have arrived since the last call.
func (l *auditLog) next() (requestCounts, error) {
	text, err := os.ReadFile(l.path)
	if err != nil {
		return nil, err
	}
	text = text[l.counted : bytes.LastIndexByte(text, '\n')+1]
	l.counted += len(text)

	requests := requestCounts{}
	for line := range bytes.Lines(text) {
		var event auditv1.Event
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("reading the audit log: %w", err)
		}
		kind := event.Verb + " " + event.ObjectRef.Resource
		if event.ObjectRef.Name != "" {
			kind += " by name"
		}
		requests[kind]++
	}
	return requests, nil
}

// requestCounts has the number of requests of each verb and resource.
type requestCounts map[string]int

func (c requestCounts) total() (n float64) {
	for _, requests := range c {
		n += float64(requests)
	}
	return n
}

func (c requestCounts) String() string {
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(c)) {
		parts = append(parts, fmt.Sprint(c[kind], " ", kind))
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}
