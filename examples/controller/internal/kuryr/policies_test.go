package kuryr_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/kuryr"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
)

func TestAPolicysGroupIsDeletedOnlyOnceNoPodHasIt(t *testing.T) {
	scenario(t, func(t *testing.T, c *cluster) {
		kuryrs, operators := c.Neutron.AddSecurityGroup(neutronfake.SecurityGroupOpts{Name: "sg/shop-db"}).ID, c.NewGroup()
		c.Create(&networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", Finalizers: []string{kuryr.PolicyFinalizer}}})
		c.foreign("KuryrNetworkPolicy", "shop", "db", kuryr.PolicyFinalizer, fields{}, fields{"securityGroupId": kuryrs})
		c.foreign("KuryrNetworkPolicy", "shop", "wrong", kuryr.PolicyFinalizer, fields{}, fields{"securityGroupId": operators})
		assert.NotContains(t, c.plan(), "replace", "policies are not enforced")

		c.migration.EnforcesPolicies = true
		assert.Regexp(t, "(?s)unblock NetworkPolicy shop/db.*replace security group "+kuryrs+".*unblock KuryrNetworkPolicy shop/wrong", c.plan())
		require.NoError(t, c.migration.Run(t.Context()))
		record, err := c.Store.Save(t.Context(), c.Store.NewPodPort(v1.PodPortSpec{
			Pod: v1.PodReference{UID: "db"}, Interfaces: []v1.Interface{{SecurityGroupIDs: []string{kuryrs}}},
		}))
		require.NoError(t, err)
		tried := make(chan string, 10)
		go c.migration.RetirePolicyGroups(t.Context(), c.Planner.KuryrGroups, func(_ context.Context, id string) error {
			if tried <- id; len(tried) == 1 {
				return errors.New("in use")
			}
			return nil
		})
		rig.Pass(time.Minute)
		assert.Empty(t, tried)

		require.NoError(t, c.API.Delete(t.Context(), record))
		rig.Pass(time.Minute)
		require.Len(t, tried, 2)
		assert.Equal(t, []string{kuryrs, kuryrs}, []string{<-tried, <-tried})
		c.migration.EnforcesPolicies = false
		assert.NotContains(t, c.plan(), "unblock", "no finalizer is left")
	})
}
