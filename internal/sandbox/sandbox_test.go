package sandbox

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// The subtests share one control plane, because each start costs seconds.
func TestSandbox(t *testing.T) {
	s, err := Start(t.Context(), Options{})
	check(t, err)
	t.Cleanup(func() { check(t, s.Stop()) })

	for _, test := range []struct {
		name string
		run  func(*testing.T, *Sandbox)
	}{
		{"EachCredentialNamesItsUser", testEachCredentialNamesItsUser},
		{"AnonymousIsAdmittedButNotAuthorized", testAnonymousIsAdmittedButNotAuthorized},
		{"AuthenticationSettingsArePublished", testAuthenticationSettingsArePublished},
		{"PodsNeedNoControllerManager", testPodsNeedNoControllerManager},
		{"KubectlAcceptsTheKubeconfig", testKubectlAcceptsTheKubeconfig},
		{"CompactionDiscardsHistory", testCompactionDiscardsHistory},
		{"RestartKeepsAddressAndData", testRestartKeepsAddressAndData},
		{"RestoreTakesTheRevisionBack", testRestoreTakesTheRevisionBack},
		{"StopLeavesNothing", testStopLeavesNothing},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, s) })
	}
}

func TestProcessThatDiesAtStartIsQuoted(t *testing.T) {
	_, err := Start(t.Context(), Options{APIServerArgs: []string{"--no-such-flag"}})
	wantOneLine(t, err, "kube-apiserver ended", "unknown flag: --no-such-flag")
}

func testEachCredentialNamesItsUser(t *testing.T, s *Sandbox) {
	certificate, err := s.CertificateUser("ann", "team")
	check(t, err)
	proxy, err := s.FrontProxy()
	check(t, err)
	proxy.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport.NewAuthProxyRoundTripper("bob", "", []string{"proxied"}, nil, next)
	})
	account, err := s.ServiceAccount(t.Context(), "default", "robot")
	check(t, err)
	sameAccount, err := s.ServiceAccount(t.Context(), "default", "robot")
	check(t, err)

	for _, want := range []struct {
		config      *rest.Config
		user, group string
	}{
		{s.Admin(), "admin", "system:masters"},
		{certificate, "ann", "team"},
		{proxy, "bob", "proxied"},
		{account, "system:serviceaccount:default:robot", "system:serviceaccounts"},
		{sameAccount, "system:serviceaccount:default:robot", "system:serviceaccounts"},
	} {
		review, err := kubernetes.NewForConfigOrDie(want.config).AuthenticationV1().SelfSubjectReviews().
			Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		check(t, err)
		if got := review.Status.UserInfo; got.Username != want.user || !slices.Contains(got.Groups, want.group) {
			t.Errorf("authenticated as %q in %q, want %q in %q", got.Username, got.Groups, want.user, want.group)
		}
	}
}

func testAnonymousIsAdmittedButNotAuthorized(t *testing.T, s *Sandbox) {
	_, err := kubernetes.NewForConfigOrDie(s.Anonymous()).CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
	if !apierrors.IsForbidden(err) {
		t.Errorf("listing pods: got %v, want 403", err)
	}
}

func testAuthenticationSettingsArePublished(t *testing.T, s *Sandbox) {
	settings, err := admin(s).CoreV1().ConfigMaps("kube-system").Get(t.Context(), "extension-apiserver-authentication", metav1.GetOptions{})
	check(t, err)
	for _, key := range []string{"client-ca-file", "requestheader-client-ca-file", "requestheader-allowed-names", "requestheader-username-headers"} {
		if settings.Data[key] == "" {
			t.Errorf("%s is not published", key)
		}
	}
}

func testPodsNeedNoControllerManager(t *testing.T, s *Sandbox) {
	_, err := admin(s).CoreV1().Pods("default").Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "privileged"},
		Spec: corev1.PodSpec{Containers: []corev1.Container{
			{Name: "main", Image: "none", SecurityContext: &corev1.SecurityContext{Privileged: new(true)}},
		}},
	}, metav1.CreateOptions{})
	check(t, err)
}

func testKubectlAcceptsTheKubeconfig(t *testing.T, s *Sandbox) {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, WriteKubeconfig(kubeconfig, s.Admin()))
	output, err := exec.CommandContext(t.Context(), s.Kubectl(), "--kubeconfig", kubeconfig, "--cache-dir", t.TempDir(),
		"get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}").CombinedOutput()
	if err != nil || string(output) != loopback {
		t.Errorf("kubectl printed %q (%v), want %q", output, err, loopback)
	}
}

func testCompactionDiscardsHistory(t *testing.T, s *Sandbox) {
	old, err := s.EtcdRevision(t.Context())
	check(t, err)
	createConfigMap(t, s, "after-the-old-revision")

	check(t, s.CompactEtcd(t.Context()))
	check(t, s.CompactEtcd(t.Context()))

	_, err = s.callEtcd(t.Context(), "range", etcdRequest{Key: []byte("any"), Revision: old})
	if err == nil || !strings.Contains(err.Error(), "compacted") {
		t.Errorf("reading at an old revision: got %v, want it compacted", err)
	}
}

func testRestartKeepsAddressAndData(t *testing.T, s *Sandbox) {
	createConfigMap(t, s, "survivor")
	configMaps, oldPID := admin(s).CoreV1().ConfigMaps("default"), s.APIServerPID()
	if err := s.StartAPIServer(t.Context()); err == nil {
		t.Fatal("a second kube-apiserver was started beside the first")
	}

	check(t, s.KillAPIServer())
	if alive(oldPID) {
		t.Error("kube-apiserver is alive after KillAPIServer")
	}
	check(t, s.StartAPIServer(t.Context()))

	_, err := configMaps.Get(t.Context(), "survivor", metav1.GetOptions{})
	check(t, err)
	if !alive(s.APIServerPID()) {
		t.Error("APIServerPID does not name the new process")
	}
}

func testRestoreTakesTheRevisionBack(t *testing.T, s *Sandbox) {
	createConfigMap(t, s, "before-backup")
	backup, err := s.BackUpEtcd(t.Context())
	check(t, err)
	for i := range 100 { // many more than the writes that kube-apiserver makes as it starts
		createConfigMap(t, s, "after-backup-"+strconv.Itoa(i))
	}
	before, err := s.EtcdRevision(t.Context())
	check(t, err)

	check(t, s.RestoreEtcd(t.Context(), backup))

	after, err := s.EtcdRevision(t.Context())
	check(t, err)
	if after >= before {
		t.Errorf("the revision went from %d to %d, want it lower", before, after)
	}
	configMaps := admin(s).CoreV1().ConfigMaps("default")
	_, err = configMaps.Get(t.Context(), "before-backup", metav1.GetOptions{})
	check(t, err)
	if _, err := configMaps.Get(t.Context(), "after-backup-0", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("getting an object made after the backup: got %v, want 404", err)
	}
}

func testStopLeavesNothing(t *testing.T, s *Sandbox) {
	client, err := s.StartClient(s.Admin(), "sh", "-c", "exec sleep 600")
	check(t, err)
	check(t, s.Stop())
	if alive(s.APIServerPID()) || alive(s.etcd.Load().pid()) || alive(client.PID()) {
		t.Error("a process is alive after Stop")
	}
	if _, err := os.Stat(s.dir); !os.IsNotExist(err) {
		t.Errorf("%s is still there (%v)", s.dir, err)
	}
}

func admin(s *Sandbox) *kubernetes.Clientset { return kubernetes.NewForConfigOrDie(s.Admin()) }

func createConfigMap(t *testing.T, s *Sandbox, name string) {
	t.Helper()
	_, err := admin(s).CoreV1().ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	check(t, err)
}

func alive(pid int) bool { return syscall.Kill(pid, 0) == nil }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
