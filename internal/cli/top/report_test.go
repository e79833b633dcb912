package top

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/kube/buildinfo"
	"github.com/kubefan/kubefan/internal/kube/status"
)

func busyGateway() *status.Status {
	s := &status.Status{
		Replica: "kubefan-0", Build: buildinfo.Info{Version: "v0.1.0"}, UptimeSeconds: 7200, MemoryLimitBytes: 2 << 30,
		Upstream: status.Upstream{Watches: 14},
		Served:   status.Traffic{Watches: 10200, RequestsPerSecond: 41.52, ForwardedPerSecond: 2, BytesPerSecond: 3 << 19},
		Mirrors: []status.Mirror{
			{Resource: "pods.v1", Encoding: "protobuf", State: status.Following, Objects: 150000, ObjectBytes: 700 << 20, Watches: 5100},
			{Resource: "nodes.v1", Encoding: "json", State: status.Reconnecting, Objects: 5000, JournalBytes: 1536, ProofAgeSeconds: 75},
		},
		ActiveCallers: 5000,
		Unmirrored:    []status.Unmirrored{{Resource: "b.example.com", Reason: status.NameConflict, Message: `"PrizeList" is already in use by another definition`}},
	}
	for i := range 50 {
		s.Callers = append(s.Callers, status.Caller{
			User:    fmt.Sprintf("system:serviceaccount:observability:collector-%d", i),
			Traffic: status.Traffic{Watches: 5000 >> i, RequestsPerSecond: 0.25, BytesPerSecond: 2048},
		})
	}
	return s
}

func TestTopSharesAWindowAndSaysWhatItLeftOut(t *testing.T) {
	want := `kubefan v0.1.0 on kubefan-0, up 120m (q quits)
Watches   10,200 served, 14 held upstream
Requests  41.5/s, of them 2/s forwarded; 1.5 MiB/s sent
Memory    700 MiB of 2 GiB

MIRROR            OBJECTS   MEMORY          PROOF AGE  WATCHES
pods.v1/protobuf  150,000  700 MiB                 0s    5,100
nodes.v1/json       5,000  1.5 KiB  reconnecting, 75s        0

CALLER                            WATCHES  SENT/s  REQ/s  FWD/s  429/s
system:servicea…lity:collector-0    5,000   2 KiB    0.2      0      0
system:servicea…lity:collector-1    2,500   2 KiB    0.2      0      0
… and 4,998 more

NOT MIRRORED   REASON        READS       DETAIL
b.example.com  NameConflict  not served  "PrizeList" is already in us…`
	if diff := cmp.Diff(want, strings.Join(report{overview: &overview{Status: *busyGateway()}}.lines(window{70, 16}), "\n")); diff != "" {
		t.Errorf("the report differs (-want +got):\n%s", diff)
	}
}

func TestTopFitsAnyWindowAndShowsControlsAsText(t *testing.T) {
	const hostile = "名前\x1b[2J\r\n\u009b\u202e\xff"
	s := busyGateway()
	s.Replica, s.Build.Version, s.Upstream.Error = hostile, hostile, hostile
	s.Mirrors[0].Resource, s.Callers[0].User = hostile, strings.Repeat(hostile, 5)
	s.Unmirrored[0] = status.Unmirrored{Resource: hostile, Reason: hostile, Message: hostile}
	all := &overview{
		Status: *s, Replicas: []replica{{Name: hostile, Status: s}, {Name: hostile, Error: hostile}},
		Bypassing: []bypassingPod{{hostile, hostile, hostile}}, BypassingError: hostile,
	}
	stale := report{overview: all, at: time.Now(), err: errors.New(hostile)}

	for width := 1; width < 130; width += 3 {
		for height := 1; height < 30; height++ {
			lines := stale.lines(window{width, height})
			if len(lines) > height || width > 6 && !strings.HasPrefix(lines[0], "STALE") {
				t.Fatalf("%dx%d has the lines %q, want them to fit and the first to warn", width, height, lines)
			}
			for _, line := range lines {
				if displayWidth(line) > width || strings.ContainsFunc(line, cli.IsControl) {
					t.Fatalf("%dx%d has the line %q", width, height, line)
				}
			}
		}
	}
	if whole := strings.Join(stale.lines(unbounded), "\n"); !strings.Contains(whole, cli.Escape(s.Callers[0].User)) {
		t.Errorf("with no window a name is not whole:\n%s", whole)
	}
}

func TestTopAddsUpTheReplicasAndNamesOneThatIsMissing(t *testing.T) {
	first, second := busyGateway(), busyGateway()
	first.Callers, first.ActiveCallers = first.Callers[:2], 2
	second.Callers, second.ActiveCallers = second.Callers[1:3], 2
	second.UptimeSeconds, second.Mirrors = 90, second.Mirrors[:1]
	second.Mirrors[0].State, second.Mirrors[0].Objects = status.Filling, 7
	replicas := []replica{{Name: "a", Status: first}, {Name: "b", Status: second}, {Name: "c", Error: "it is Pending"}}
	all := &overview{Status: sum(replicas), Replicas: replicas, Bypassing: []bypassingPod{{"logging", "agent-1", "restart it"}}}
	all.Replica = "kubefan/kubefan"

	want := `kubefan v0.1.0 on kubefan/kubefan, up 120m
NOT COUNTED: c: it is Pending
Watches   20,400 served, 28 held upstream
Requests  83/s, of them 4/s forwarded; 3 MiB/s sent
Memory    1.4 GiB of 4 GiB

REPLICA  WATCHES  REQ/s   MEMORY    UP  VERSION
a         10,200   41.5  700 MiB  120m   v0.1.0
b         10,200   41.5  700 MiB   90s   v0.1.0

LABELLED POD     WHY IT BYPASSES THE GATEWAY
logging/agent-1  restart it

MIRROR            OBJECTS   MEMORY          PROOF AGE  WATCHES
pods.v1/protobuf  150,000  1.4 GiB            filling   10,200
nodes.v1/json       5,000  1.5 KiB  reconnecting, 75s        0

CALLER                                           WATCHES  SENT/s  REQ/s  FWD/s  429/s
system:serviceaccount:observability:collector-1    5,000   4 KiB    0.5      0      0
system:serviceaccount:observability:collector-0    5,000   2 KiB    0.2      0      0
system:serviceaccount:observability:collector-2    1,250   2 KiB    0.2      0      0

NOT MIRRORED   REASON        READS       DETAIL
b.example.com  NameConflict  not served  "PrizeList" is already in use by another definition`
	if diff := cmp.Diff(want, strings.Join(report{overview: all}.lines(unbounded), "\n")); diff != "" {
		t.Errorf("the report differs (-want +got):\n%s", diff)
	}
}
