//go:build live

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/portpool/portpool/examples/cni/internal/config"
	"github.com/portpool/portpool/examples/cni/internal/testns"
	"github.com/portpool/portpool/examples/controller/labtest"
	"github.com/portpool/portpool/examples/controller/nodeapi/testca"
)

// lab is a cluster with a pod network, whose hosts have the plugin installed.
type lab struct {
	*labtest.Cluster
	t                testing.TB
	ca               *testca.CA
	namespace        *corev1.Namespace
	subnet, open     string
	rpcAddress, path string
}

func newLab(t testing.TB, subnetSettings map[string]any) *lab {
	l := &lab{Cluster: labtest.New(t), t: t, ca: testca.New(t), path: t.TempDir()}
	l.build("build", "-o", filepath.Join(l.path, "portpool"))
	l.Apply("node-rbac.yaml")
	l.subnet = l.Subnet(l.Network().ID, "10.50.0.0/24", subnetSettings)
	l.open, l.namespace, l.rpcAddress = l.OpenGroup(), l.Namespace(), l.FreeAddress()
	return l
}

func (l *lab) build(args ...string) {
	output, err := exec.Command("go", args...).CombinedOutput()
	require.NoError(l.t, err, "%s", output)
}

// startController makes no ports ahead unless flags say so, since each takes time to delete.
func (l *lab) startController(flags ...string) *labtest.Controller {
	identity := l.ca.Server()
	return l.StartController(append([]string{
		"--subnets", l.subnet, "--security-groups", l.open, "--pool-min", "0", "--pool-batch", "1", "--cool-down", "0",
		"--node-rpc-address", l.rpcAddress, "--tls-cert", identity, "--tls-key", identity, "--tls-client-ca", l.ca.File,
	}, flags...)...)
}

// settings are fields of the plugin's configuration.
type settings map[string]any

// These leave the plugin one way to learn of ports, so that a fallback cannot hide a failure.
var (
	rpcOnly = settings{"kubeconfig": "/nonexistent"}
	apiOnly = settings{"controller": nil}
)

// host plays the container runtime of one of the lab's hosts.
type host struct {
	*lab
	name, rpcURL string
	netns        ns.NetNS
	cni          *libcni.CNIConfig
	defaults     settings
}

func (l *lab) host(n int) *host {
	h := &host{lab: l, name: l.Node(l.Host(n - 1)).Name, cni: libcni.NewCNIConfigWithCacheDir([]string{l.path}, l.t.TempDir(), nil)}
	var err error
	h.netns, err = ns.GetNS("/run/netns/" + os.Getenv(fmt.Sprintf("LAB_NODE_%d_NETNS", n)))
	require.NoError(l.t, err)
	l.t.Cleanup(func() { _ = h.netns.Close() })
	h.rpcURL = "https://" + h.forward(l.rpcAddress)
	h.defaults = settings{
		"type": "portpool", "stateDir": l.t.TempDir(), "timeoutSeconds": 60, "kubeconfig": h.kubeconfig(),
		"ovsdb":      os.Getenv(fmt.Sprintf("LAB_NODE_%d_OVSDB", n)),
		"controller": h.controllerAs(l.ca.Node(h.name)),
	}
	return h
}

func (h *host) controllerAs(identity string) config.Controller {
	return config.Controller{URLs: []string{h.rpcURL}, CA: h.ca.File, Cert: identity, TimeoutSeconds: 50}
}

// forward makes a server on the machine's loopback reachable on that of the host's namespace.
func (h *host) forward(target string) string {
	var listener net.Listener
	require.NoError(h.t, testns.Within(h.netns, func() (err error) {
		if err = netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err == nil {
			listener, err = net.Listen("tcp", netip.MustParseAddrPort(target).Addr().String()+":0")
		}
		return err
	}))
	h.t.Cleanup(func() { _ = listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		go func() {
			defer server.Close()
			_, _ = io.Copy(server, client)
		}()
		_, _ = io.Copy(client, server)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().String()
}

// nodeKubeconfig has a kubelet's name and group, and so only the rights of node-rbac.yaml.
func (l *lab) nodeKubeconfig(node string) *clientcmdapi.Config {
	config, err := clientcmd.LoadFromFile(os.Getenv("KUBECONFIG"))
	require.NoError(l.t, err)
	for _, user := range config.AuthInfos {
		user.Impersonate, user.ImpersonateGroups = "system:node:"+node, []string{"system:nodes"}
	}
	return config
}

func (h *host) kubeconfig() string {
	config := h.nodeKubeconfig(h.name)
	for _, cluster := range config.Clusters {
		server, err := url.Parse(cluster.Server)
		require.NoError(h.t, err)
		cluster.Server = "https://" + h.forward(server.Host)
	}
	file := filepath.Join(h.t.TempDir(), "kubeconfig")
	require.NoError(h.t, clientcmd.WriteToFile(*config, file))
	return file
}

// invoke calls libcni from the host's namespace, which the plugin then inherits.
func (h *host) invoke(changes []settings, call func(context.Context, *libcni.NetworkConfigList) error) error {
	entry := maps.Clone(h.defaults)
	for _, change := range changes {
		maps.Copy(entry, change)
	}
	text, err := json.Marshal(settings{"cniVersion": "1.1.0", "name": "pods", "plugins": []settings{entry}})
	require.NoError(h.t, err)
	list, err := libcni.ConfListFromBytes(text)
	require.NoError(h.t, err)
	return testns.Within(h.netns, func() error { return call(context.WithoutCancel(h.t.Context()), list) })
}

// sandbox is a pod's network namespace on a host.
type sandbox struct {
	host    *host
	netns   ns.NetNS
	runtime libcni.RuntimeConf
	result  *current.Result
}

func (h *host) newSandbox() *sandbox {
	s := &sandbox{host: h, netns: testns.New(h.t)}
	s.runtime = libcni.RuntimeConf{ContainerID: filepath.Base(s.netns.Path()), NetNS: s.netns.Path(), IfName: "eth0"}
	h.t.Cleanup(func() { assert.NoError(h.t, s.del()) })
	return s
}

// start runs a new sandbox for a pod.
func (h *host) start(pod *corev1.Pod, changes ...settings) *sandbox {
	h.t.Helper()
	s := h.newSandbox()
	require.NoError(h.t, s.add(pod, changes...))
	return s
}

func (s *sandbox) add(pod *corev1.Pod, changes ...settings) error {
	s.runtime.Args = [][2]string{{"K8S_POD_NAMESPACE", pod.Namespace}, {"K8S_POD_NAME", pod.Name}, {"K8S_POD_UID", string(pod.UID)}}
	return s.host.invoke(changes, func(ctx context.Context, list *libcni.NetworkConfigList) error {
		result, err := s.host.cni.AddNetworkList(ctx, list, &s.runtime)
		if err == nil {
			s.result, err = current.GetResult(result)
		}
		return err
	})
}

func (s *sandbox) del() error {
	return s.host.invoke(nil, func(ctx context.Context, list *libcni.NetworkConfigList) error {
		return s.host.cni.DelNetworkList(ctx, list, &s.runtime)
	})
}

func (s *sandbox) check() error {
	return s.host.invoke(nil, func(ctx context.Context, list *libcni.NetworkConfigList) error {
		return s.host.cni.CheckNetworkList(ctx, list, &s.runtime)
	})
}

func (s *sandbox) address() string { return s.result.IPs[0].Address.IP.String() }

func (s *sandbox) run(command ...string) (string, error) {
	output, err := exec.Command("ip", append([]string{"netns", "exec", s.runtime.ContainerID}, command...)...).CombinedOutput()
	return string(output), err
}

// pings tries for some seconds: the lab loses a first packet between two hosts.
func (s *sandbox) pings(other *sandbox, seconds int) bool {
	_, err := s.run("ping", "-c", "1", "-i", "0.2", "-w", fmt.Sprint(seconds), other.address())
	return err == nil
}

// leftovers lists what the plugin has on a host: veths, switch ports and files.
func (h *host) leftovers() (found []string) {
	ports, err := exec.Command("ovs-vsctl", "--db="+h.defaults["ovsdb"].(string), "list-ports", "br-int").Output()
	require.NoError(h.t, err)
	for _, name := range append(testns.LinkNames(h.t, h.netns), strings.Fields(string(ports))...) {
		if strings.HasPrefix(name, "pp") {
			found = append(found, name)
		}
	}
	files, err := filepath.Glob(filepath.Join(h.defaults["stateDir"].(string), "*", "*"))
	require.NoError(h.t, err)
	return append(found, files...)
}

// secondInterface returns the edit that gives a pod an interface on another network.
func (l *lab) secondInterface() (subnet string, edit func(*corev1.Pod)) {
	subnet = l.Network("fd00:51::/64").SubnetIDs[0]
	l.Attachment(l.namespace, "second", subnet)
	return subnet, func(pod *corev1.Pod) { pod.Annotations = map[string]string{"k8s.v1.cni.cncf.io/networks": "second"} }
}

func codeOf(err error) uint {
	if coded, ok := errors.AsType[*types.Error](err); ok {
		return coded.Code
	}
	return types.ErrInternal
}
