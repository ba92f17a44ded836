package neutronfake_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/portpool/portpool/neutronfake"
)

func TestWhatIsNotImplementedIsRefusedByName(t *testing.T) {
	p, _ := fakePlayer(t, stockSite(neutronfake.Release26))
	p.play(t, parseStep(t, "", `net = POST networks {"network":{}}`))
	for line, name := range map[string]string{
		`GET availability_zones`:                                            "availability_zones",
		`GET flavors/$missing/service_profiles`:                             "flavors",
		`PUT ports/$missing/bindings/host/activate`:                         "ports/ID/bindings",
		`DELETE agents/$missing`:                                            "changes to agents",
		`POST ports {"port":{"network_id":"$net","device_profile":"fpga"}}`: "device_profile",
		`POST routers {"router":{"ha":true}}`:                               "a choice of ha",
		`POST routers {"router":{"external_gateway_info":{"network_id":"$net","qos_policy_id":"$net"}}}`:   "a gateway's qos_policy_id",
		`POST subnets {"subnet":{"network_id":"$net","ip_version":6,"subnetpool_id":"prefix_delegation"}}`: "prefix delegation",
	} {
		a := p.play(t, parseStep(t, "", line))
		assert.Equal(t, http.StatusNotImplemented, a.status, line)
		assert.Contains(t, child(child(a.body, "NeutronError"), "message"), "does not implement "+name, line)
	}
}
