package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/extender"
	"github.com/portpool/portpool/examples/controller/internal/noderpc"
	"github.com/portpool/portpool/examples/controller/internal/ovnwatch"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/pods"
	"github.com/portpool/portpool/pool"
)

// addons are the optional parts between a pod's creation and its first packet:
// the scheduler extender, the nodes' RPC, and the status that OVN pushes.
type addons struct {
	rpcAddress, extenderAddress string
	extenderTLS                 bool
	tls, ovnTLS                 tlsFiles
	ovnNB                       string
}

type tlsFiles struct{ cert, key, ca string }

func (f tlsFiles) complete() bool { return f.cert != "" && f.key != "" && f.ca != "" }

func (a *addons) addFlags(f *pflag.FlagSet) {
	f.StringVar(&a.rpcAddress, "node-rpc-address", "", "`address` at which nodes ask for their pods' ports, with mutual TLS; empty is off")
	f.StringVar(&a.extenderAddress, "extender-address", "", "`address` of the kube-scheduler extender; empty is off")
	f.BoolVar(&a.extenderTLS, "extender-tls", false, "serve the extender with mutual TLS, which any address but loopback needs")
	f.StringVar(&a.tls.cert, "tls-cert", "", "certificate `file` of the node RPC and the extender")
	f.StringVar(&a.tls.key, "tls-key", "", "key `file` of --tls-cert")
	f.StringVar(&a.tls.ca, "tls-client-ca", "", "`file` with the CA of the nodes' and the scheduler's certificates")
	f.StringVar(&a.ovnNB, "ovn-nb", "", "OVN northbound `database` to learn port status from, such as tcp:HOST:6641; empty is off")
	f.StringVar(&a.ovnTLS.cert, "ovn-nb-cert", "", "client certificate `file` for an ssl: database")
	f.StringVar(&a.ovnTLS.key, "ovn-nb-key", "", "key `file` of --ovn-nb-cert")
	f.StringVar(&a.ovnTLS.ca, "ovn-nb-ca", "", "`file` with the CA of an ssl: database")
}

func (a *addons) setUp(ctx context.Context, mgr manager.Manager, pools *pool.Manager, podReconciler *pods.Reconciler) error {
	if err := a.addOVNWatcher(mgr, pools); err != nil {
		return fmt.Errorf("--ovn-nb: %w", err)
	}
	if err := a.addNodeRPC(ctx, mgr, pools, podReconciler); err != nil {
		return fmt.Errorf("--node-rpc-address: %w", err)
	}
	if err := a.addExtender(ctx, mgr, pools, podReconciler.Planner); err != nil {
		return fmt.Errorf("--extender-address: %w", err)
	}
	return nil
}

func (a *addons) addOVNWatcher(mgr manager.Manager, pools *pool.Manager) (err error) {
	if a.ovnNB == "" {
		return nil
	}
	var config *tls.Config
	if files := a.ovnTLS; files.complete() {
		if config, err = ovnwatch.LoadTLS(files.cert, files.key, files.ca); err != nil {
			return err
		}
	}
	watcher, err := ovnwatch.New(a.ovnNB, config, pools.Notify, slog.Default())
	if err != nil {
		return err
	}
	return mgr.Add(watcher)
}

func (a *addons) addNodeRPC(ctx context.Context, mgr manager.Manager, pools *pool.Manager, podReconciler *pods.Reconciler) error {
	if a.rpcAddress == "" {
		return nil
	}
	records := noderpc.NewRecords(mgr.GetCache())
	// The leader answers straight after its write; a standby hears of it from the API server.
	podReconciler.OnRecorded = records.Added
	informer, err := mgr.GetCache().GetInformer(ctx, &v1.PodPort{})
	if err != nil {
		return err
	}
	if _, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(record any) { records.Added(record.(*v1.PodPort)) },
	}); err != nil {
		return err
	}
	listener, err := a.listenTLS(ctx, mgr, a.rpcAddress)
	if err != nil {
		return err
	}
	return mgr.Add(serverOn(ctx, "node RPC", listener, noderpc.NewHandler(records, pools)))
}

func (a *addons) addExtender(ctx context.Context, mgr manager.Manager, pools *pool.Manager, planner *plan.Planner) (err error) {
	var listener net.Listener
	switch {
	case a.extenderAddress == "":
		return nil
	case a.extenderTLS:
		listener, err = a.listenTLS(ctx, mgr, a.extenderAddress)
	default:
		listener, err = listenOnLoopback(ctx, a.extenderAddress)
	}
	if err != nil {
		return err
	}
	return mgr.Add(serverOn(ctx, "scheduler extender", listener, extender.Extender{
		FilterHosts: pools.FilterHosts,
		Recovered:   pools.Ready(),
		Specs: func(ctx context.Context, pod *corev1.Pod) ([]pool.Spec, error) {
			return plannedSpecs(ctx, planner, pod)
		},
		Host: func(ctx context.Context, name string) (string, error) {
			var node corev1.Node
			if err := planner.Cache.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
				return "", err
			}
			return planner.Locate(ctx, &node)
		},
	}.Handler()))
}

func plannedSpecs(ctx context.Context, planner *plan.Planner, pod *corev1.Pod) ([]pool.Spec, error) {
	if pod.Spec.HostNetwork {
		return nil, nil
	}
	namespace, err := planner.Namespace(ctx, pod.Namespace)
	if err != nil || !planner.Serves(namespace) {
		return nil, err
	}
	interfaces, err := planner.Interfaces(ctx, pod)
	specs := make([]pool.Spec, len(interfaces))
	for i, iface := range interfaces {
		specs[i] = iface.Spec
	}
	return specs, err
}

func listenOnLoopback(ctx context.Context, address string) (net.Listener, error) {
	if resolved, err := net.ResolveTCPAddr("tcp", address); err == nil && !resolved.IP.IsLoopback() {
		return nil, fmt.Errorf("%s is not on loopback, so it needs --extender-tls", address)
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

func (a *addons) listenTLS(ctx context.Context, mgr manager.Manager, address string) (net.Listener, error) {
	if !a.tls.complete() {
		return nil, errors.New("it needs --tls-cert, --tls-key and --tls-client-ca")
	}
	clients, err := cert.NewPool(a.tls.ca)
	if err != nil {
		return nil, err
	}
	identity, err := certwatcher.New(a.tls.cert, a.tls.key)
	if err != nil {
		return nil, err
	}
	if err := mgr.Add(identity); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return tls.NewListener(listener, &tls.Config{
		MinVersion: tls.VersionTLS13, GetCertificate: identity.GetCertificate,
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients,
	}), nil
}

// serverOn runs on every replica. Its requests end with ctx, so that a long poll cannot delay a shutdown.
func serverOn(ctx context.Context, name string, listener net.Listener, handler http.Handler) *manager.Server {
	return &manager.Server{Name: name, Listener: listener, ShutdownTimeout: new(5 * time.Second), Server: &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}}
}
