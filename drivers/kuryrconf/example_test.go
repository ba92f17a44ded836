package kuryrconf_test

import (
	"context"
	"log"
	"log/slog"

	"github.com/portpool/portpool/drivers/kuryrconf"
	"github.com/portpool/portpool/pool"
)

func Example() {
	ctx := context.Background()
	conf, err := kuryrconf.Load("/etc/kuryr/kuryr.conf", "cluster-a")
	if err != nil {
		log.Fatal(err)
	}
	for _, warning := range conf.Warnings {
		slog.Warn(warning)
	}
	if conf.Credentials == nil {
		log.Fatal("kuryr.conf has no credentials in [neutron]")
	}
	client, err := conf.Credentials.Connect(ctx)
	if err != nil {
		log.Fatal(err)
	}
	manager, err := conf.NewManager(client, nil)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		if err := manager.Start(ctx); err != nil {
			log.Fatal(err)
		}
	}()

	spec := conf.Spec
	spec.Host = "node-1"
	lease, err := manager.Acquire(ctx, pool.Request{Owner: "default/web-1", Spec: spec})
	if err != nil {
		log.Fatal(err)
	}
	log.Println("port", lease.Port.ID)
}
