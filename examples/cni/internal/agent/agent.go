// Package agent runs on each node, in the DaemonSet. It installs the plugin, plugs the
// node's own ports, and keeps the routes current. No packet passes through it, and it
// leaves all as it is when it stops, so it can be replaced under running pods.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"reflect"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/portpool/portpool/examples/cni/internal/datapath"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

const (
	// repairEvery is how often the agent looks at the node when the cluster does not change.
	repairEvery = 30 * time.Second
	retryPause  = 2 * time.Second
	// changePause lets a burst of changes become one round.
	changePause = 100 * time.Millisecond
)

var (
	errNoPort   = errors.New("the node has no port yet: see its events, and check that the controller runs with --services")
	errPortLost = errors.New("a port of the node is gone from Neutron, and is being replaced")
)

type agent struct {
	installation
	cluster *cluster
	router  router
	// ports are those that were plugged for portsOf, if that went well.
	ports   []datapath.OwnPort
	portsOf *v1.NodeGatewaySpec
	// available is what the node's condition was last set to.
	available *bool
	ready     atomic.Bool
	failures  atomic.Uint64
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
	metrics := f.String("metrics-address", "", "`address` of /metrics (default: none)")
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
	if err := a.openPrograms(); err != nil {
		return err
	}
	// From here on the agent sees what the plugin sees: the node's kubeconfig, ovs-vsctl and pods' namespaces.
	if err := errors.Join(syscall.Chroot(*root), os.Chdir("/")); err != nil {
		return fmt.Errorf("--host-root: %w", err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	go serve(*health, "/readyz", a.serveReady)
	if *metrics != "" {
		go serve(*metrics, "/metrics", a.serveMetrics)
	}
	if *uninstall {
		a.uninstall(ctx)
		return nil
	}
	// Before anything is installed, so that a node which cannot be upgraded keeps what it has.
	if err := datapath.CheckNode(ctx); err != nil {
		return err
	}
	var err error
	if a.cluster, err = watchCluster(ctx, a.config.Kubeconfig); err != nil {
		return err
	}
	if err := a.installPrograms(); err != nil {
		return err
	}
	a.router = router{pods: a.config.Pods().Store, gateways: a.config.Gateways().Store}
	a.follow(ctx)
	return nil
}

// follow keeps the node in line with the cluster until ctx ends.
func (a *agent) follow(ctx context.Context) {
	repair := time.NewTicker(repairEvery)
	defer repair.Stop()
	for ctx.Err() == nil {
		// A signal must not leave an interface half made.
		roundCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), a.config.Timeout())
		err := a.round(roundCtx)
		cancel()
		var retry <-chan time.Time
		if wasReady := a.ready.Swap(err == nil); err != nil {
			log.Print(err)
			a.failures.Add(1)
			retry = time.After(retryPause)
		} else if !wasReady {
			log.Print("the node is ready for pods")
		}
		time.Sleep(changePause)
		select {
		case <-ctx.Done():
		case <-a.cluster.changed:
		case <-retry:
		case <-repair.C:
			a.portsOf, a.router.rules = nil, "" // someone may have removed them
		}
	}
}

// round installs the configuration last, since that turns the node Ready.
func (a *agent) round(ctx context.Context) error {
	records := sorted[*v1.NodeGateway](a.cluster.records)
	i := slices.IndexFunc(records, func(record *v1.NodeGateway) bool { return record.Name == a.nodeName })
	if i < 0 {
		// Pods keep their routes: if only the record was lost, the same ports come back.
		_, err := a.plug(ctx, v1.NodeGatewaySpec{})
		return errors.Join(errNoPort, err, removeFile(datapath.TablePath(a.router.gateways)), a.report(ctx, true))
	}
	spec := records[i].Spec
	lost := a.report(ctx, len(spec.Lost) == 0)
	trunkInterface, plugErr := a.plug(ctx, spec)
	if len(a.ports) == 0 && (plugErr != nil || spec.Home != "") {
		return cmp.Or(plugErr, errNoPort)
	}
	view := viewOf(spec, records, sorted[*corev1.Service](a.cluster.services))
	for _, port := range a.ports {
		if isInlet(port.Name) {
			view.Inlets = append(view.Inlets, port)
			continue
		}
		view.Gateways = append(view.Gateways, port)
		for _, address := range port.Addresses {
			view.Addresses = append(view.Addresses, address.Prefix)
		}
	}
	if err := errors.Join(datapath.CheckKubeProxy(), a.router.apply(ctx, view)); err != nil {
		return errors.Join(plugErr, err)
	}
	return errors.Join(plugErr, lost, a.installConfig(trunkInterface))
}

// plug sets a.ports, and returns the NIC that carries them on a VM.
func (a *agent) plug(ctx context.Context, spec v1.NodeGatewaySpec) (trunkInterface string, err error) {
	c := *a.config
	if c.TrunkInterface == "" && spec.Host != "" && spec.Host != a.nodeName {
		if c.TrunkInterface, err = wiring.InterfaceWithAddress(spec.Host); err != nil {
			a.ports, a.portsOf = nil, nil
			return "", fmt.Errorf("find the trunk's NIC, or set trunkInterface: %w", err)
		}
	}
	if !reflect.DeepEqual(a.portsOf, &spec) {
		a.portsOf = nil
		if a.ports, err = gatewayOf(&c).apply(ctx, spec); err == nil {
			a.portsOf = &spec
		}
	}
	return c.TrunkInterface, err
}

// report keeps the node's condition current, and is errPortLost while that says so.
func (a *agent) report(ctx context.Context, available bool) error {
	if a.available == nil || *a.available != available {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		if err := a.cluster.setAvailable(ctx, a.nodeName, available); err != nil {
			log.Printf("cannot set the node's condition: %v", err)
		} else {
			a.available = &available
		}
	}
	if !available {
		return errPortLost
	}
	return nil
}

// uninstall blocks also once it has succeeded, because a DaemonSet's pod may not end.
func (a *agent) uninstall(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(retryPause) {
		if err := a.remove(ctx); err != nil {
			log.Printf("cannot uninstall: %v", err)
			continue
		}
		log.Print("uninstalled")
		a.ready.Store(true)
		<-ctx.Done()
		return
	}
}
