//go:build live

// Package clustertests installs portpool on a lab with LAB_KUBELET=yes, and uses it as an operator would.
package clustertests

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/internal/livetest"
)

const (
	// patience bounds every wait. It is long because the lab may be busy.
	patience = 5 * time.Minute

	systemNamespace = "portpool-system"

	system      = "--namespace=" + systemNamespace
	controllers = "deployment/portpool-controller"
	agents      = "daemonset/portpool-node"
)

var nodes = []string{"node-1", "node-2"}

// cluster is one test's view of the lab. Its helpers fail the test on an error.
type cluster struct {
	*livetest.Cloud
	api client.WithWatch
	t   testing.TB
	ctx context.Context // outlives t.Context, for clean-up
}

var workloadLoaded sync.Once

// newCluster waits until no other test uses the lab. An earlier one may have left portpool installed.
func newCluster(t testing.TB) *cluster {
	t.Helper()
	if os.Getenv("LAB_KUBELET") != "yes" {
		t.Skip("needs a lab with LAB_KUBELET=yes; see docs/lab.md")
	}
	lock, err := os.Open(os.Getenv("LAB_DIR"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = lock.Close() })
	require.NoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	log.SetLogger(logr.Discard())
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	require.NoError(t, err)
	config.QPS = -1
	c := &cluster{Cloud: livetest.New(t), t: t, ctx: context.WithoutCancel(t.Context())}
	c.api, err = client.NewWithWatch(config, client.Options{Scheme: store.Scheme()})
	require.NoError(t, err)
	workloadLoaded.Do(func() {
		program := filepath.Join(t.TempDir(), "workload")
		c.must(c.run("go", "build", "-tags=live", "-o", program, "./workload"))
		c.lab("image", workloadImage, program)
	})
	return c
}

// deployed returns a cluster on which portpool runs with these flags beside the usual ones.
func deployed(t testing.TB, flags ...string) *cluster {
	t.Helper()
	c := newCluster(t)
	c.deploy(flags...)
	return c
}

func (c *cluster) deploy(flags ...string) {
	c.t.Helper()
	c.lab(append([]string{"deploy"}, flags...)...)
}

// run returns a command's output. An error has what the command wrote to stderr.
func (c *cluster) run(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(c.ctx, 4*patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", filepath.Base(program), strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(output)), err
}

func (c *cluster) must(output string, err error) string {
	c.t.Helper()
	require.NoError(c.t, err, output)
	return output
}

func (c *cluster) tryLab(args ...string) (string, error) {
	return c.run(os.Getenv("LAB_SCRIPT"), args...)
}

func (c *cluster) lab(args ...string) string {
	c.t.Helper()
	return c.must(c.tryLab(args...))
}

func (c *cluster) kubectl(args ...string) string {
	c.t.Helper()
	return c.lab(append([]string{"kubectl"}, args...)...)
}

// on runs a shell's command line on a node.
func (c *cluster) on(node, script string) string {
	c.t.Helper()
	return c.lab("on", node, "sh", "-ec", script)
}

func (c *cluster) awaitRollout(namespaceFlag, workload string) {
	c.t.Helper()
	c.kubectl(namespaceFlag, "rollout", "status", workload, "--timeout", patience.String())
}

func (c *cluster) await(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(500 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func (c *cluster) create(object client.Object) {
	c.t.Helper()
	require.NoError(c.t, c.api.Create(c.ctx, object))
}

// exists reads an object again.
func (c *cluster) exists(object client.Object) bool {
	c.t.Helper()
	err := c.api.Get(c.ctx, client.ObjectKeyFromObject(object), object)
	require.NoError(c.t, client.IgnoreNotFound(err))
	return err == nil
}

// gateways returns a node's own ports.
func (c *cluster) gateways(node string) []v1.Interface {
	var record v1.NodeGateway
	record.Name = node
	c.exists(&record)
	return record.Spec.Interfaces
}

// leader returns the node of the controller that holds the Lease, or "".
func (c *cluster) leader() string {
	node, _, _ := strings.Cut(c.kubectl(system, "get", "leases", "--output=jsonpath={.items[0].spec.holderIdentity}"), "_")
	return node
}

// controllerOn returns the name of a node's controller pod.
func (c *cluster) controllerOn(node string) string {
	return c.kubectl(system, "get", "pods", "--output=name",
		"--selector=app.kubernetes.io/name=portpool-controller", "--field-selector=spec.nodeName="+node)
}

// awaitLeader returns a controller's pod once it has recovered the pools.
func (c *cluster) awaitLeader() (pod string) {
	c.t.Helper()
	c.await("a controller leads", func() bool {
		node := c.leader()
		if node == "" {
			return false
		}
		_, err := c.tryLab("on", node, "curl", "--silent", "--fail", "http://127.0.0.1:8082/leader")
		pod = c.controllerOn(node)
		return err == nil
	})
	return pod
}

// awaitDown waits until Neutron has seen that a port is unplugged.
func (c *cluster) awaitDown(portID string) {
	c.t.Helper()
	c.await("the port is DOWN or gone", func() bool {
		var reply struct{ Ports []livetest.Port }
		c.Get("ports?status=ACTIVE&id="+portID, &reply)
		return len(reply.Ports) == 0
	})
}

// undeployAtEnd is for tests that give portpool a network or group of their own, which cannot go before it.
func (c *cluster) undeployAtEnd() {
	c.t.Cleanup(func() {
		_, err := c.tryLab("undeploy")
		assert.NoError(c.t, err)
	})
}
