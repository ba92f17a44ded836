package plugin

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	k8stypes "k8s.io/apimachinery/pkg/types"

	"github.com/portpool/portpool/examples/cni/internal/cnispec"
	"github.com/portpool/portpool/examples/cni/internal/testrecord"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/nodeapi"
)

// world stands in for both the controller and the node. A step fails if it is in failures.
type world struct {
	record   *v1.PodPort
	failures map[string]error
	links    map[string]bool // by namespace and name
	awaited  []string
}

func newPlugin(t *testing.T) (plugin, *world) {
	w := &world{record: testrecord.TwoPorts(), failures: map[string]error{}, links: map[string]bool{}}
	return plugin{source: w, Sandboxes: wiring.Sandboxes{Wiring: w, Store: wiring.Store{Dir: filepath.Join(t.TempDir(), "pods")}}, wait: nodeapi.WaitAll}, w
}

func (w *world) Ports(context.Context, k8stypes.UID) (*v1.PodPort, error) {
	return w.record, w.failures["ports"]
}

func (w *world) Plugged(context.Context, k8stypes.UID, nodeapi.WaitPolicy) error {
	return w.failures["plugged"]
}

func (w *world) Plug(_ context.Context, netns string, p wiring.Port) error {
	w.links[netns+"/"+p.Name] = true // also when it fails, as if half way
	return w.failures["plug "+p.Name]
}

func (w *world) Claim(netns string, p wiring.Port) error {
	delete(w.links, netns+"/"+p.Name)
	w.links[netns+"/"+p.Claimed().Name] = true
	return nil
}

func (w *world) ReportsFlows(_ context.Context, p wiring.Port) bool {
	return w.failures["flows "+p.Name] == nil
}

func (w *world) AwaitFlows(_ context.Context, p wiring.Port) error {
	w.awaited = append(w.awaited, p.Name)
	return nil
}

func (w *world) Check(_ context.Context, netns string, p wiring.Port) error {
	if !w.links[netns+"/"+p.Name] {
		return errors.New("missing")
	}
	return nil
}

func (w *world) Unplug(_ context.Context, netns string, p wiring.Port) error {
	if err := w.failures["unplug "+p.Name]; err != nil {
		return err
	}
	delete(w.links, netns+"/"+p.Name)
	return nil
}

func (w *world) Unlink(wiring.AttachmentID) error { return nil }

func (w *world) Salvage(_ context.Context, _ wiring.AttachmentID, netns string) error {
	maps.DeleteFunc(w.links, func(link string, _ bool) bool { return strings.HasPrefix(link, netns+"/") })
	return nil
}

var sandbox1 = wiring.AttachmentID{ContainerID: "sandbox-1", IfName: "eth0"}

func addSandbox(t *testing.T, p plugin, name string) (wiring.AttachmentID, error) {
	id := wiring.AttachmentID{ContainerID: name, IfName: "eth0"}
	_, err := p.add(t.Context(), id, name, "uid")
	return id, err
}

func mustAddSandbox(t *testing.T, p plugin, name string) wiring.AttachmentID {
	t.Helper()
	id, err := addSandbox(t, p, name)
	require.NoError(t, err)
	return id
}

func assertNothingLeft(t *testing.T, p plugin, w *world) {
	t.Helper()
	files, _ := os.ReadDir(p.Store.Dir)
	assert.Empty(t, files)
	assert.Empty(t, w.links)
}

func codeOf(err error) uint {
	if coded, ok := errors.AsType[*types.Error](err); ok {
		return coded.Code
	}
	return types.ErrInternal
}

func TestAFailedAddLeavesNothingBehind(t *testing.T) {
	for _, step := range []string{"ports", "plug eth0", "plug eth1", "plugged"} {
		p, w := newPlugin(t)
		w.failures[step] = assert.AnError
		_, err := addSandbox(t, p, "a")
		assert.ErrorIs(t, err, assert.AnError, step)
		assertNothingLeft(t, p, w)
	}
}

func TestATimeoutTellsTheRuntimeToTryAgain(t *testing.T) {
	p, w := newPlugin(t)
	w.failures["plugged"] = context.DeadlineExceeded
	_, err := addSandbox(t, p, "a")
	assert.Equal(t, types.ErrTryAgainLater, codeOf(err))
}

func TestDelFinishesWhatAFailedAddCouldNotUndo(t *testing.T) {
	p, w := newPlugin(t)
	w.failures["plugged"], w.failures["unplug eth0"] = assert.AnError, errors.New("switch is down")
	id, err := addSandbox(t, p, "a")
	require.ErrorContains(t, err, "switch is down")
	require.Error(t, p.Del(t.Context(), id, ""))

	clear(w.failures)
	require.NoError(t, p.Del(t.Context(), id, ""))
	require.NoError(t, p.Del(t.Context(), id, ""))
	assertNothingLeft(t, p, w)
}

func TestARepeatedAddFailsAndSparesTheFirst(t *testing.T) {
	p, _ := newPlugin(t)
	id := mustAddSandbox(t, p, "a")
	_, err := addSandbox(t, p, "a")
	assert.ErrorContains(t, err, "already has eth0")
	assert.NoError(t, p.Check(t.Context(), id, "a"))
}

func TestAPortIsTakenFromItsLastSandboxWhoseLateDelDoesNoHarm(t *testing.T) {
	p, w := newPlugin(t)
	old := mustAddSandbox(t, p, "old")
	mustAddSandbox(t, p, "new")
	want := map[string]bool{"new/eth0": true, "new/eth1": true}
	assert.Equal(t, want, w.links)

	require.NoError(t, p.Del(t.Context(), old, ""))
	assert.Equal(t, want, w.links)
}

func TestAVLANIDIsTakenFromASandboxWhosePortIsGone(t *testing.T) {
	p, w := newPlugin(t)
	testrecord.OnVM(w.record).Spec.Interfaces = w.record.Spec.Interfaces[:1]
	mustAddSandbox(t, p, "old")
	w.record.Spec.Interfaces[0].PortID = "another"
	mustAddSandbox(t, p, "new")
	assert.Equal(t, map[string]bool{"new/eth0": true}, w.links)
}

func TestActiveFromAnEarlierSandboxIsNotTrusted(t *testing.T) {
	p, w := newPlugin(t)
	w.record.Spec.Interfaces[1].Active = true
	mustAddSandbox(t, p, "a")
	assert.Equal(t, []string{"eth1"}, w.awaited)
}

func TestLocalStatusNeedsNeutronOnlyForAPortThatTheSwitchCannotVouchFor(t *testing.T) {
	p, w := newPlugin(t)
	p.localStatus, w.failures["plugged"] = true, assert.AnError
	mustAddSandbox(t, p, "a")
	assert.Equal(t, []string{"eth0", "eth1"}, w.awaited)

	w.failures["flows eth1"] = errors.ErrUnsupported
	_, err := addSandbox(t, p, "b")
	assert.ErrorIs(t, err, assert.AnError)
}

func TestCheckNamesTheBrokenInterface(t *testing.T) {
	p, w := newPlugin(t)
	assert.Equal(t, types.ErrUnknownContainer, codeOf(p.Check(t.Context(), sandbox1, "a")))

	id := mustAddSandbox(t, p, "a")
	delete(w.links, "a/eth1")
	assert.EqualError(t, p.Check(t.Context(), id, "a"), "eth1 (port port-1): missing")
}

func TestGCSparesValidAttachmentsAndGetsPastADamagedFile(t *testing.T) {
	p, w := newPlugin(t)
	mustAddSandbox(t, p, "stale")
	require.NoError(t, os.WriteFile(filepath.Join(p.Store.Dir, "damaged.json"), []byte("{"), 0o600))
	w.record.Spec.Interfaces[0].PortID, w.record.Spec.Interfaces[1].PortID = "port-2", "port-3"
	valid := mustAddSandbox(t, p, "valid")

	assert.ErrorContains(t, p.GC(t.Context(), []wiring.AttachmentID{valid}), "damaged.json")
	assert.Equal(t, map[string]bool{"valid/eth0": true, "valid/eth1": true}, w.links)
}

func TestASecondCallForOneSandboxDescribesItsInterfaceAndUnplugsNothing(t *testing.T) {
	p, w := newPlugin(t)
	mustAddSandbox(t, p, "a")
	p.Store.Dir = filepath.Join(filepath.Dir(p.Store.Dir), "storage")
	second := wiring.AttachmentID{ContainerID: "a", IfName: "eth1"}

	result, err := p.add(t.Context(), second, "a", "uid")
	require.NoError(t, err)
	require.Len(t, result.IPs, 1)
	assert.Equal(t, "10.1.0.5/24", result.IPs[0].Address.String())
	assert.NoError(t, p.Check(t.Context(), second, "a"))
	_, err = p.add(t.Context(), wiring.AttachmentID{ContainerID: "a", IfName: "net9"}, "a", "uid")
	assert.ErrorContains(t, err, "no port for net9")
	require.NoError(t, p.Del(t.Context(), second, "a"))
	assert.Equal(t, map[string]bool{"a/eth0": true, "a/eth1": true}, w.links)
}

func TestAnInterfaceForMultusGetsItsNameOnlyWhenAskedFor(t *testing.T) {
	p, w := newPlugin(t)
	w.record.Spec.Interfaces[1].Name = v1.ReservedPrefix + "net1"
	result, err := p.add(t.Context(), wiring.AttachmentID{ContainerID: "a", IfName: "eth0"}, "a", "uid")
	require.NoError(t, err)
	for _, iface := range result.Interfaces {
		assert.NotContains(t, iface.Name, "net1")
	}
	assert.NotContains(t, w.links, "a/net1", "Multus would refuse it")

	second := wiring.AttachmentID{ContainerID: "a", IfName: "net1"}
	result, err = p.add(t.Context(), second, "a", "uid")
	require.NoError(t, err)
	assert.Equal(t, "net1", result.Interfaces[0].Name)
	assert.Equal(t, map[string]bool{"a/eth0": true, "a/net1": true}, w.links)
	assert.NoError(t, p.Check(t.Context(), second, "a"))
}

func TestAnAddressOrMACThatThePortLacksIsRefused(t *testing.T) {
	p, w := newPlugin(t)
	for field, wishes := range map[string]cnispec.Wishes{"ips": {IPs: []netip.Addr{netip.MustParseAddr("10.0.0.6")}}, "mac": {MAC: "fa:16:3e:00:00:02"}} {
		p.wishes = wishes
		_, err := addSandbox(t, p, "a")
		assert.ErrorContains(t, err, field)
		assertNothingLeft(t, p, w)
	}
	p.wishes = cnispec.Wishes{IPs: []netip.Addr{netip.MustParseAddr("fd00::5")}, MAC: "FA:16:3E:00:00:01"}
	mustAddSandbox(t, p, "a")
}
