package pods

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
)

func TestGroupsFollowTheAnnotationsOnTheSamePort(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		web, db := h.NewGroup(), h.NewGroup()
		pod := h.pod("web")
		id := h.port(pod).ID
		expect := func(groups ...string) {
			t.Helper()
			assert.Equal(t, id, h.port(pod).ID)
			assert.ElementsMatch(t, groups, h.port(pod).SecurityGroupIDs)
			assert.ElementsMatch(t, groups, h.interfaces(pod)[0].SecurityGroupIDs)
		}
		h.annotateNamespace(plan.AnnotationGroups, web)
		expect(web)
		h.edit(pod, annotated(plan.AnnotationGroups, db))
		expect(web)
		assert.Contains(t, h.Events.String(), "AnnotationRefused")
		h.annotateNamespace(plan.AnnotationAllowedGroups, db)
		expect(db)
		h.annotateNamespace(plan.AnnotationAllowedGroups, "")
		expect(web)
		h.annotateNamespace(plan.AnnotationGroups, "a typo")
		expect(web)
		h.annotateNamespace(plan.AnnotationGroups, "")
		h.edit(pod, annotated(plan.AnnotationGroups, "none"))
		expect()
		h.edit(pod, annotated(plan.AnnotationGroups, ""))
		expect(h.Group)
	})
}

func TestGroupThatDoesNotExistLeavesThePortAsItWas(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		pod := h.pod("web")
		h.annotateNamespace(plan.AnnotationGroups, "00000000-0000-4000-8000-000000000000")
		rig.Pass(time.Minute)
		assert.Equal(t, []string{h.Group}, h.port(pod).SecurityGroupIDs)
		assert.Contains(t, h.Events.String(), "NotFoundInNeutron: eth0: change the security groups")
	})
}

func TestProjectsDefaultGroupIsNotWrittenAgainAndAgain(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Planner.Conf.Spec.SecurityGroupIDs = nil
		pod := h.pod("web")
		defaults := h.port(pod).SecurityGroupIDs
		h.restart()
		rig.Pass(10 * time.Minute)
		assert.Zero(t, h.Neutron.CallCount(neutronfake.OpUpdatePort))

		h.annotateNamespace(plan.AnnotationGroups, h.Group)
		h.annotateNamespace(plan.AnnotationGroups, "")
		assert.Equal(t, defaults, h.port(pod).SecurityGroupIDs)
		assert.Equal(t, 2, h.Neutron.CallCount(neutronfake.OpUpdatePort))
	})
}

func TestMigratedPodKeepsItsGroupsUntilAnAnnotationChoosesThem(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		pod := h.pod("web")
		var record v1.PodPort
		require.NoError(t, h.API.Get(t.Context(), client.ObjectKey{Name: string(pod.UID)}, &record))
		record.Spec.KeepSecurityGroups = true
		require.NoError(t, h.API.Update(t.Context(), &record))
		defaults := []string{h.NewGroup()}
		h.Planner.Conf.Spec.SecurityGroupIDs = defaults
		h.restart()
		assert.Equal(t, []string{h.Group}, h.port(pod).SecurityGroupIDs)

		h.annotateNamespace(plan.AnnotationGroups, "none")
		assert.Empty(t, h.port(pod).SecurityGroupIDs)
		h.annotateNamespace(plan.AnnotationGroups, "")
		assert.Equal(t, defaults, h.port(pod).SecurityGroupIDs)
	})
}

func TestRestartWritesNoRecordAndChangesNoPort(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.pod("web")
		records, err := h.Store.PodPorts(t.Context())
		require.NoError(t, err)
		ports := h.Neutron.Ports()

		h.restart()
		rig.Pass(time.Minute)
		after, err := h.Store.PodPorts(t.Context())
		require.NoError(t, err)
		assert.Equal(t, records, after)
		assert.Equal(t, ports, h.Neutron.Ports())
	})
}

func TestRecordDeletedByHandComesBack(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		pod := h.pod("web")
		before := h.interfaces(pod)
		require.NoError(t, h.API.Delete(t.Context(), &v1.PodPort{ObjectMeta: h.Store.Meta(pod.UID)}))
		h.reconciler.recordDeleted(pod.UID)
		rig.Pass(moment)
		assert.Equal(t, before, h.interfaces(pod))
	})
}

func TestDeletedPortIsReplacedOnlyBeforeThePodHasStarted(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		pending, running := h.pod("pending"), h.pod("running")
		h.setStatus(running, corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "10.0.0.9"})
		lost, kept := h.port(pending).ID, h.port(running).ID
		require.NoError(t, h.Neutron.DeletePort(lost))
		require.NoError(t, h.Neutron.DeletePort(kept))
		rig.Pass(30 * time.Second)

		assert.NotEqual(t, lost, h.port(pending).ID)
		assert.Equal(t, kept, h.interfaces(running)[0].PortID)
		assert.Regexp(t, "PortGone: .*delete the pod", h.Events.String())

		require.NoError(t, h.Neutron.Plug(h.port(pending).ID))
		rig.Pass(15 * time.Second)
		assert.True(t, h.interfaces(pending)[0].Active)
	})
}
