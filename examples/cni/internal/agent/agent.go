// Package agent runs on each node, in the DaemonSet. It installs the plugin and plugs the
// node's own ports. It is not on the path of any packet or ADD, and leaves all as
// it is when it stops, so it can be replaced under running pods.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/portpool/portpool/examples/cni/internal/kube"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

const retryPause = 2 * time.Second

type agent struct {
	installation
	ready atomic.Bool
}

// Run is "portpool agent". It blocks until a signal comes.
func Run(args []string) error {
	var a agent
	f := pflag.NewFlagSet("portpool agent", pflag.ExitOnError)
	template := f.String("config", "/etc/portpool/"+configName, "the configuration list to install, a `file`")
	f.StringVar(&a.nodeName, "node-name", "", "the `name` of this node in Kubernetes")
	root := f.String("host-root", "/", "the `directory` at which the node's root is mounted; all paths but --config are below it")
	f.StringVar(&a.binDir, "bin-dir", "/opt/cni/bin", "the runtime's `directory` of CNI plugins")
	f.StringVar(&a.confDir, "conf-dir", "/etc/cni/net.d", "the runtime's `directory` of CNI configurations")
	health := f.String("health-address", "127.0.0.1:8083", "`address` of /readyz")
	uninstall := f.Bool("uninstall", false, "remove the plugin, its files and the node's interfaces, unless a pod uses them")
	if err := f.Parse(args); err != nil {
		return err
	}
	if a.nodeName == "" || f.NArg() > 0 {
		return errors.New("the agent needs --node-name, and takes no arguments; see portpool agent --help")
	}
	if err := a.load(*template); err != nil {
		return err
	}
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer program.Close()
	// From here on the agent sees what the plugin sees: the node's kubeconfig, ovs-vsctl and pods' namespaces.
	if err := errors.Join(syscall.Chroot(*root), os.Chdir("/")); err != nil {
		return fmt.Errorf("--host-root: %w", err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	go a.serveHealth(*health)
	step := a.uninstall
	if !*uninstall {
		if err := a.installProgram(program); err != nil {
			return err
		}
		client, err := kube.Records(a.config.Kubeconfig)
		if err != nil {
			return err
		}
		step = func(ctx context.Context) error { return a.follow(ctx, client) }
	}
	for ctx.Err() == nil {
		if err := step(ctx); err != nil && ctx.Err() == nil {
			log.Print(err)
			time.Sleep(retryPause)
		}
	}
	return nil
}

func (a *agent) serveHealth(address string) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !a.ready.Load() {
			http.Error(w, "the node is not set up; the log says why", http.StatusServiceUnavailable)
		}
	})
	log.Fatal((&http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 10 * time.Second}).ListenAndServe())
}

// follow brings the node in line with its record, and returns when it is time to do so again.
func (a *agent) follow(ctx context.Context, client *rest.RESTClient) error {
	request := func() *rest.Request {
		return client.Get().Resource("nodegateways").
			Param("fieldSelector", fields.OneTermEqualSelector(metav1.ObjectNameField, a.nodeName).String())
	}
	var records v1.NodeGatewayList
	if err := request().Timeout(kube.Patience).Do(ctx).Into(&records); err != nil {
		return fmt.Errorf("read the node's NodeGateway: %w", err)
	}
	var spec v1.NodeGatewaySpec
	if len(records.Items) > 0 {
		spec = records.Items[0].Spec
	}
	// A signal must not leave an interface half made.
	applyCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), a.config.Timeout())
	defer cancel()
	err := a.apply(applyCtx, spec)
	if wasReady := a.ready.Swap(err == nil && len(spec.Interfaces) > 0); err != nil {
		return err
	} else if len(spec.Interfaces) == 0 {
		log.Print("the node has no port yet: see its events, and check that the controller runs with --service-cidrs")
	} else if !wasReady {
		log.Print("the node is ready for pods")
	}
	return kube.AwaitChange(ctx, func(ctx context.Context) (watch.Interface, error) {
		return request().Param("watch", "true").Param("resourceVersion", records.ResourceVersion).Watch(ctx)
	})
}

// apply installs the configuration last, since that turns the node Ready.
func (a *agent) apply(ctx context.Context, spec v1.NodeGatewaySpec) error {
	c := *a.config
	if c.TrunkInterface == "" && len(spec.Interfaces) > 0 && (spec.Interfaces[0].VLAN != 0 || spec.Interfaces[0].VIFType == wiring.VIFMacvlan) {
		var err error
		if c.TrunkInterface, err = wiring.InterfaceWithAddress(spec.Host); err != nil {
			return fmt.Errorf("find the trunk's NIC, or set trunkInterface: %w", err)
		}
	}
	plugged, err := gatewayOf(&c).apply(ctx, spec)
	if plugged == 0 {
		return err
	}
	return errors.Join(err, a.installConfig(c.TrunkInterface))
}

// uninstall blocks once it has succeeded, because a DaemonSet's pod may not end.
func (a *agent) uninstall(ctx context.Context) error {
	if err := a.remove(ctx); err != nil {
		return fmt.Errorf("cannot uninstall: %w", err)
	}
	log.Print("uninstalled")
	a.ready.Store(true)
	<-ctx.Done()
	return nil
}
