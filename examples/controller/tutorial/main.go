// Command tutorial gives each pod a Neutron port.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/portpool/portpool/drivers/cloud"
)

func main() {
	networkID := flag.String("network", "", "id of the pods' network")
	flag.Parse()
	if *networkID == "" {
		log.Fatal("-network is required")
	}
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if err := run(ctrl.SetupSignalHandler(), *networkID); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, networkID string) error {
	neutron, err := cloud.Connect(ctx, "") // from OS_CLOUD or an openrc file
	if err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		LeaderElection:          true,
		LeaderElectionID:        "portpool-tutorial",
		LeaderElectionNamespace: "default",
		Metrics:                 server.Options{BindAddress: "0"}, // off
	})
	if err != nil {
		return err
	}
	c, err := newController(mgr.GetClient(), mgr.GetAPIReader(), neutron, networkID)
	if err != nil {
		return err
	}
	toRef := func(_ context.Context, pod client.Object) []podRef { return []podRef{refTo(pod)} }
	if err := errors.Join(
		mgr.Add(c.ports),
		builder.TypedControllerManagedBy[podRef](mgr).Named("ports").
			WithOptions(controller.TypedOptions[podRef]{MaxConcurrentReconciles: 50}).
			Watches(&corev1.Pod{}, handler.TypedEnqueueRequestsFromMapFunc(toRef)).
			Complete(c),
	); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
