//go:build live

package multi_test

import (
	"sync"
	"testing"

	"github.com/portpool/portpool/drivers/multi"
	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooltest"
)

// A VM is the harder case: the default backend also answers for its ports.
func TestLiveConformanceForAVM(t *testing.T) {
	c := livetest.New(t)
	vm := c.UnpluggedVM(c.Host(0), "")
	var labels sync.Map
	labels.Store(vm.IP, nested.Name)
	pooltest.Run(t, pooltest.Fixture{
		NewBackend: func() (pool.Backend, error) {
			return multi.NewBackend(hybrid(t, c.Admin, &labels, nested.WithNodeSubnets(vm.SubnetID)))
		},
		Spec: pool.Spec{Host: vm.IP, NetworkID: c.Network("10.68.0.0/24").ID},
	})
}
