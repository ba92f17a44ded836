//go:build live

package labtest

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/portpool/portpool/examples/controller/manifests"
)

var built sync.Once

func buildController(t testing.TB, dir string) string {
	binary := filepath.Join(dir, "controller")
	built.Do(func() {
		_, thisFile, _, _ := runtime.Caller(0)
		build := exec.CommandContext(t.Context(), "go", "build", "-o", binary, "..") //nolint:gosec // the lab's own directory
		build.Dir = filepath.Dir(thisFile)                                           // the caller may be in another module
		output, err := build.CombinedOutput()
		require.NoError(t, err, "%s", output)
	})
	return binary
}

// Controller is a running controller process.
type Controller struct {
	// Socket is its admin socket.
	Socket string

	k               *Cluster
	process         *exec.Cmd
	health, logFile string
}

// Command returns the controller's command line, as the service account of the
// shipped RBAC and confined to the test's namespaces.
func (k *Cluster) Command(flags ...string) *exec.Cmd {
	k.t.Helper()
	args := append([]string{
		"--id", k.Name, "--namespace-selector", labelTest + "=" + k.Name, "--lease-duration", "5s",
		"--kubeconfig", k.ServiceAccountKubeconfig("portpool-controller"), "--metrics-address", "",
	}, flags...)
	return exec.CommandContext(k.ctx, k.binary, args...) //nolint:gosec // the test's own arguments
}

// ServiceAccountKubeconfig writes a kubeconfig for a service account of the
// controller's namespace, and returns its path.
func (k *Cluster) ServiceAccountKubeconfig(name string) string {
	k.t.Helper()
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: manifests.Namespace, Name: name}}
	var token authenticationv1.TokenRequest
	require.NoError(k.t, k.Client.SubResource("token").Create(k.ctx, account, &token))
	path := filepath.Join(k.t.TempDir(), "kubeconfig")
	require.NoError(k.t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: k.Config.Host, CertificateAuthority: k.Config.CAFile}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token.Status.Token}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: name}},
		CurrentContext: "lab",
	}, path))
	return path
}

// StartController starts a controller and waits until it leads. The test fails
// if RBAC refuses the controller anything.
func (k *Cluster) StartController(flags ...string) *Controller {
	k.t.Helper()
	c := k.Launch(flags...)
	c.AwaitState("leading")
	return c
}

// Launch is StartController without the wait.
func (k *Cluster) Launch(flags ...string) *Controller {
	k.t.Helper()
	dir, err := os.MkdirTemp("", "controller") // TempDir is too long for a socket
	require.NoError(k.t, err)
	c := &Controller{k: k, Socket: filepath.Join(dir, "admin.sock"), logFile: filepath.Join(dir, "log"), health: k.FreeAddress()}
	logs, err := os.Create(c.logFile)
	require.NoError(k.t, err)
	defer logs.Close()

	c.process = k.Command(append([]string{"--health-address", c.health, "--admin-socket", c.Socket}, flags...)...)
	c.process.Stderr = logs
	require.NoError(k.t, c.process.Start())
	k.t.Cleanup(func() {
		c.Stop()
		assert.NotRegexp(k.t, `forbidden: User|panic`, c.Log())
		if k.t.Failed() {
			k.t.Logf("the controller's log:\n%s", c.Log())
		}
		assert.NoError(k.t, os.RemoveAll(dir))
	})
	return c
}

// FreeAddress returns a loopback address with a port that nothing listens on.
func (k *Cluster) FreeAddress() string {
	k.t.Helper()
	listener, err := new(net.ListenConfig).Listen(k.ctx, "tcp", "127.0.0.1:0")
	require.NoError(k.t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// Probe returns the status and text of a health endpoint, or 0 if nothing answers.
func (c *Controller) Probe(path string) (int, string) {
	request, err := http.NewRequestWithContext(c.k.ctx, http.MethodGet, "http://"+c.health+path, nil)
	require.NoError(c.k.t, err)
	reply, err := (&http.Client{Timeout: patience}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	require.NoError(c.k.t, err)
	return reply.StatusCode, string(bytes.TrimSpace(text))
}

// AwaitState waits until the text of /readyz starts with state, such as "standby".
func (c *Controller) AwaitState(state string) {
	c.k.t.Helper()
	c.k.Await("the controller is "+state, func() bool {
		require.NotRegexp(c.k.t, "controller failed|^controller: ", c.Log())
		_, text := c.Probe("/readyz")
		return strings.HasPrefix(text, state)
	})
}

// Log returns all that the controller has logged.
func (c *Controller) Log() string {
	text, err := os.ReadFile(c.logFile)
	require.NoError(c.k.t, err)
	return string(text)
}

// Stop sends SIGTERM and expects a clean exit. It may be repeated.
func (c *Controller) Stop() {
	c.k.t.Helper()
	if c.process.ProcessState == nil {
		require.NoError(c.k.t, c.process.Process.Signal(syscall.SIGTERM))
		assert.NoError(c.k.t, c.process.Wait())
	}
}

// Kill sends SIGKILL.
func (c *Controller) Kill() {
	c.k.t.Helper()
	require.NoError(c.k.t, c.process.Process.Kill())
	require.Error(c.k.t, c.process.Wait())
}
