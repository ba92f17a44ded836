package kuryr_test

import (
	"context"
	"errors"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/kuryr"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/neutronfake"
)

func TestFinalizersGoOnlyAfterTheRecordsAreWritten(t *testing.T) {
	scenario(t, func(t *testing.T, c *cluster) {
		main, extra := c.subport(), c.subport()
		pod := c.pod("web", "", main)
		c.kuryrPort("web", pod.UID, vif(main), vif(extra))
		failing := c.migration
		failing.Store.Client = interceptor.NewClient(c.API, interceptor.Funcs{
			Create: func(context.Context, client.WithWatch, client.Object, ...client.CreateOption) error {
				return errors.New("etcd is down")
			},
		})
		require.Error(t, failing.Run(t.Context()))
		assert.Contains(t, c.finalizers(pod), kuryr.PodFinalizer)
		require.NoError(t, kuryr.CheckOver(t.Context(), c.Store))

		assert.Empty(t, c.migrate())
		assert.ErrorContains(t, kuryr.CheckOver(t.Context(), c.Store), "such as shop/web")
		assert.Equal(t, []string{"example.com/other"}, c.finalizers(pod))
		assert.Equal(t, []string{main.ID, extra.ID}, c.recorded(pod))
		assert.Empty(t, c.plan(), "a second run has work left")
	})
}

func TestRunningPodKeepsItsPortWhateverKuryrWroteOfIt(t *testing.T) {
	for name, seed := range map[string]func(c *cluster, port, free neutronfake.Port) *corev1.Pod{
		"nothing":              func(c *cluster, port, _ neutronfake.Port) *corev1.Pod { return c.pod("web", "", port) },
		"a bare annotation":    func(c *cluster, port, _ neutronfake.Port) *corev1.Pod { return c.pod("web", text(vif(port)), port) },
		"a damaged annotation": func(c *cluster, port, _ neutronfake.Port) *corev1.Pod { return c.pod("web", `{"vers`, port) },
		"a copied annotation":  func(c *cluster, port, free neutronfake.Port) *corev1.Pod { return c.pod("web", text(vif(free)), port) },
		"an annotation that a pending pod has too": func(c *cluster, port, _ neutronfake.Port) *corev1.Pod {
			c.pod("copy", text(vif(port)))
			return c.pod("web", text(vif(port)), port)
		},
		"a KuryrPort of a pod that is gone": func(c *cluster, port, free neutronfake.Port) *corev1.Pod {
			c.kuryrPort("ghost", "gone", vif(port), vif(free))
			return c.pod("web", "", port)
		},
		"a KuryrPort of a pending pod": func(c *cluster, port, _ neutronfake.Port) *corev1.Pod {
			c.kuryrPort("pending", c.pod("pending", "").UID, vif(port))
			return c.pod("web", text(vif(port)), port)
		},
		"its predecessor's KuryrPort with its port": func(c *cluster, port, _ neutronfake.Port) *corev1.Pod {
			c.kuryrPort("web", "earlier", vif(port))
			return c.pod("web", "", port)
		},
		"its predecessor's KuryrPort with another port": func(c *cluster, port, free neutronfake.Port) *corev1.Pod {
			c.kuryrPort("web", "earlier", vif(free))
			return c.pod("web", "", port)
		},
		"a KuryrPort without ports": func(c *cluster, port, _ neutronfake.Port) *corev1.Pod {
			pod := c.pod("web", "", port)
			c.kuryrPort("web", pod.UID)
			return pod
		},
		"a damaged KuryrPort": func(c *cluster, port, _ neutronfake.Port) *corev1.Pod {
			pod := c.pod("web", "", port)
			c.kuryrPort("web", pod.UID, fields{"versioned_object.data": "text"})
			return pod
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, c *cluster) {
				port, free := c.subport(), c.subport()
				pod := seed(c, port, free)
				assert.Equal(t, []string{free.ID}, c.migrate())
				assert.Equal(t, []string{port.ID}, c.recorded(pod))
				lease, _ := c.Pool.Lookup(store.NewSpec(pod).Owner(v1.MainInterface))
				assert.Equal(t, port.ID, lease.Port.ID)
			})
		})
	}
}

func TestClusterOfAKuryrBeforeKuryrPortsMigratesByItsAnnotations(t *testing.T) {
	scenario(t, func(t *testing.T, c *cluster) {
		storage := c.Neutron.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.1.0.0/24"}})
		onStorage := func(opts *neutronfake.PortOpts) { opts.NetworkID = storage.ID }
		main, extra, free := c.subport(), c.subport(onStorage), c.subport(onStorage)
		pod := c.pod("web", text(wrap("PodState", fields{"default_vif": vif(main), "additional_vifs": fields{"data0": vif(extra)}})), main)
		c.migration.Store.API = interceptor.NewClient(c.API, interceptor.Funcs{
			List: func(ctx context.Context, api client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
				if _, foreign := list.(*unstructured.UnstructuredList); foreign {
					return &meta.NoKindMatchError{}
				}
				return api.List(ctx, list, opts...)
			},
		})
		assert.Equal(t, []string{free.ID}, c.migrate())
		assert.Equal(t, []string{main.ID, extra.ID}, c.recorded(pod))
	})
}

func TestAnnotationCannotTakeSomeoneElsesPort(t *testing.T) {
	scenario(t, func(t *testing.T, c *cluster) {
		strangers := c.Neutron.AddPort(neutronfake.PortOpts{NetworkID: c.Network.ID, Host: "node-1", DeviceOwner: "compute:nova"})
		pod := c.pod("web", text(vif(strangers)))
		assert.Contains(t, c.plan(), "is not one of Kuryr's on the pod's node")
		c.migrate()
		assert.Empty(t, c.recorded(pod))
	})
}

func TestPortsThatKuryrFailedToTagDoNotLeak(t *testing.T) {
	scenario(t, func(t *testing.T, c *cluster) {
		held, ghosts := c.subport(untagged), c.subport(untagged)
		onMetal := c.subport(untagged, detached, func(opts *neutronfake.PortOpts) { opts.Host = "node-1" })
		strangers := c.subport(untagged, func(opts *neutronfake.PortOpts) { opts.DeviceOwner = "trunk:subport" })
		pod := c.pod("web", "", held)
		c.kuryrPort("ghost", "gone", vif(ghosts))
		assert.Contains(t, c.plan(), "leave port "+strangers.ID+": it lacks Kuryr's tags")
		assert.ElementsMatch(t, []string{ghosts.ID, onMetal.ID}, c.migrate())

		require.NoError(t, c.API.DeleteAllOf(t.Context(), &v1.PodPort{}))
		require.NoError(t, c.Pool.Release(t.Context(), store.NewSpec(pod).Owner(v1.MainInterface)))
		assert.ElementsMatch(t, []string{ghosts.ID, onMetal.ID, held.ID}, c.idle())
	})
}

func TestDetachedPortIsDeletedOnlyIfItIsSurelyThisClustersAndUnused(t *testing.T) {
	scenario(t, func(t *testing.T, c *cluster) {
		own := c.Neutron.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.1.0.0/24"}})
		c.kuryrNetwork("shop", own.ID)
		onOwn := func(opts *neutronfake.PortOpts) { opts.NetworkID = own.ID }
		ownerless := func(opts *neutronfake.PortOpts) { opts.DeviceOwner = "" }
		doomed := []neutronfake.Port{c.subport(detached), c.subport(detached, onOwn, untagged), c.subport(detached, onOwn, ownerless)}
		spared := []neutronfake.Port{c.subport(detached, onOwn), c.subport(detached), c.subport(detached, onOwn, ownerless, untagged)}
		c.kuryrPort("ghost", "gone", vif(doomed[0]))
		c.pod("cut-off", "", spared[0])
		assert.Contains(t, c.plan(), "warn Pod shop/cut-off")

		c.migrate()
		for exists, ports := range map[bool][]neutronfake.Port{false: doomed, true: spared} {
			for i, port := range ports {
				_, found := c.Neutron.Port(port.ID)
				assert.Equal(t, exists, found, i)
			}
		}
	})
}

func TestNetworkOfANamespaceThatIsGoneIsRecordedForDeletionUnlessInUse(t *testing.T) {
	scenario(t, func(t *testing.T, c *cluster) {
		own, orphan := c.Neutron.AddNetwork(neutronfake.NetworkOpts{}).ID, c.Neutron.AddNetwork(neutronfake.NetworkOpts{}).ID
		for namespace, id := range map[string]string{"shop": own, "forced": orphan, "shares": own, "default-network": c.Network.ID, "deleted": uuid.NewString(), "unfinished": ""} {
			c.kuryrNetwork(namespace, id)
		}
		c.migrate()
		var records v1.NamespaceNetworkList
		require.NoError(t, c.API.List(t.Context(), &records))
		recorded := map[string]string{}
		for _, record := range records.Items {
			recorded[record.Spec.Namespace] = record.Spec.NetworkID
		}
		assert.Equal(t, map[string]string{"shop": own, "forced": orphan}, recorded)
	})
}

func TestFinalizerThatCannotBeRemovedStopsNothing(t *testing.T) {
	scenario(t, func(t *testing.T, c *cluster) {
		port := c.subport()
		pod := c.pod("web", "", port)
		c.migration.Store.Client = interceptor.NewClient(c.API, interceptor.Funcs{
			Patch: func(context.Context, client.WithWatch, client.Object, client.Patch, ...client.PatchOption) error {
				return errors.New("a webhook is down")
			},
		})
		c.migrate()
		assert.Equal(t, []string{port.ID}, c.recorded(pod))
		assert.Contains(t, c.plan(), "unblock Pod shop/web")
	})
}

func TestOnlyALivePodsUnsupportedInterfaceStopsTheMigration(t *testing.T) {
	scenario(t, func(t *testing.T, c *cluster) {
		dpdk := wrap("VIFDPDKNested", fields{"id": uuid.NewString()})
		c.kuryrPort("ghost", "gone", dpdk)
		c.migrate()

		pod := c.pod("web", "")
		c.kuryrPort("web", pod.UID, dpdk)
		assert.ErrorContains(t, c.migration.Run(t.Context()), "KuryrPort shop/web: it has a VIFDPDKNested")
		assert.Contains(t, c.finalizers(pod), kuryr.PodFinalizer)
	})
}

func TestNodeOutsideTheNodeSubnetsIsWarnedOf(t *testing.T) {
	scenario(t, func(t *testing.T, c *cluster) {
		c.Planner.Conf.NodeSubnetIDs = []string{c.Network.Subnets[0].ID}
		assert.Contains(t, c.plan(), "warn Node vm: its pods will get no ports")
	})
}

func TestAStaticPodOnThePodNetworkIsWarnedOf(t *testing.T) {
	scenario(t, func(t *testing.T, c *cluster) {
		pod := c.pod("exporter", "", c.subport())
		assert.NotContains(t, c.plan(), "static")
		pod.Annotations["kubernetes.io/config.mirror"] = "5f1e"
		require.NoError(t, c.API.Update(t.Context(), pod))
		assert.Contains(t, c.plan(), "warn Pod shop/exporter: it is a static pod")
	})
}
