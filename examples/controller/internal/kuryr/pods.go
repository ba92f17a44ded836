package kuryr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/evidence"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// A claim is a KuryrPort's or an annotation's word that a live pod holds some ports.
type claim struct {
	object string
	pod    *corev1.Pod
	vifs   vifs
	damage error
	// annotated claims could come from the pod's author, as in a copied manifest.
	annotated bool
	// inherited claims name another pod of the same name. Kuryr sometimes let the new one use those ports.
	inherited bool
}

func (c claim) running() bool { return len(evidence.Addresses(c.pod)) > 0 }

// surveyClaims decides which pods get records from what Kuryr wrote.
func (s *survey) surveyClaims(ctx context.Context) error {
	claims, err := s.readClaims(ctx)
	if err != nil {
		return err
	}
	recorded, holders := sets.New[types.UID](), map[string]v1.PodReference{}
	hold := func(spec v1.PodPortSpec) {
		recorded.Insert(spec.Pod.UID)
		for id := range store.PortIDs(spec) {
			holders[id] = spec.Pod
		}
	}
	for _, record := range s.records {
		hold(record.Spec)
	}
	claims = slices.DeleteFunc(claims, func(c claim) bool { return recorded.Has(c.pod.UID) })
	ports, err := s.claimedPorts(ctx, claims)
	if err != nil {
		return err
	}
	// Where two pods claim a port, the one that runs with it comes first.
	running := slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return !c.running() })
	for _, c := range append(running, slices.DeleteFunc(claims, claim.running)...) {
		if recorded.Has(c.pod.UID) {
			continue
		}
		if kind := c.vifs.unsupported(); kind != "" && (c.running() || !c.annotated && !c.inherited) {
			s.add(Stop, c.object, "it has a "+kind+", which is not supported; delete the pod", nil)
			continue
		}
		spec := store.NewSpec(c.pod)
		spec.FromKuryr, spec.KeepSecurityGroups = true, true
		if spec.Interfaces, err = s.check(c, ports, holders); err != nil {
			s.add(Leave, c.object, err.Error(), nil)
			continue
		}
		hold(spec)
		source := map[bool]string{false: "KuryrPort", true: "annotation"}[c.annotated]
		s.record(spec, "its "+source+" names")
	}
	return nil
}

func (s *survey) record(spec v1.PodPortSpec, because string) {
	record := s.Store.NewPodPort(spec)
	s.records = append(s.records, *record)
	why := fmt.Sprintf("%s port %s", because, strings.Join(sets.List(store.PortIDs(spec)), ", "))
	s.add(Record, "Pod "+spec.Pod.Namespace+"/"+spec.Pod.Name, why, func(ctx context.Context) error {
		_, err := s.Store.Save(ctx, record)
		return err
	})
}

// readClaims lists KuryrPorts before annotations. It also notes the finalizers of both.
func (s *survey) readClaims(ctx context.Context) ([]claim, error) {
	kuryrPorts, err := list[kuryrPort](ctx, s.Store.API, "KuryrPort")
	if err != nil {
		return nil, err
	}
	var claims, annotated []claim
	live := map[client.ObjectKey]*corev1.Pod{}
	for i := range s.pods {
		pod := &s.pods[i]
		metadata := metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: pod.ObjectMeta}
		s.unblock(PodFinalizer, metadata)
		if !store.UsesPorts(pod) {
			continue
		}
		live[client.ObjectKeyFromObject(pod)] = pod
		if _, static := pod.Annotations[corev1.MirrorPodAnnotationKey]; static {
			s.add(Warn, nameOf(metadata), "it is a static pod, which runs on but cannot start again; move it to the host network, or into a DaemonSet", nil)
		}
		if text := pod.Annotations[annotationVIF]; text != "" {
			c := claim{object: "annotation of " + nameOf(metadata), pod: pod, annotated: true}
			c.vifs, c.damage = parseAnnotation(text)
			annotated = append(annotated, c)
		}
	}
	for _, port := range kuryrPorts {
		s.unblock(PortFinalizer, port.PartialObjectMetadata)
		c := claim{object: nameOf(port.PartialObjectMetadata), pod: live[client.ObjectKeyFromObject(&port)], vifs: port.content.vifs(), damage: port.damage}
		for _, vif := range c.vifs {
			s.namedPorts.Insert(vif.Data.PortID)
			s.NetworkIDs = append(s.NetworkIDs, vif.Data.Network.Data.ID)
		}
		if c.pod == nil {
			s.add(Leave, c.object, "its pod is gone or has completed, so it holds no port", nil)
			continue
		}
		c.inherited = c.pod.UID != port.content.Spec.PodUID
		claims = append(claims, c)
	}
	return append(claims, annotated...), nil
}

// claimedPorts returns those that exist, by id.
func (s *survey) claimedPorts(ctx context.Context, claims []claim) (map[string]pool.Observation, error) {
	var claimed []inventory.Port
	for _, c := range claims {
		for _, vif := range c.vifs {
			claimed = append(claimed, inventory.Port{ID: vif.Data.PortID})
		}
	}
	seen, err := s.Planner.Inventory.Observe(ctx, claimed, func(port inventory.Port) bool { return isID(port.ID) })
	ports := map[string]pool.Observation{}
	for _, port := range seen {
		ports[port.Port.ID] = port
	}
	return ports, err
}

// check returns a claim's interfaces, or why it is not believed. A KuryrPort is
// believed even if Neutron does not show its port, which may be a wrong answer.
func (s *survey) check(c claim, ports map[string]pool.Observation, holders map[string]v1.PodReference) ([]v1.Interface, error) {
	interfaces, err := c.vifs.interfaces()
	if err = cmp.Or(c.damage, err); err != nil {
		return nil, err
	}
	main, exists := ports[interfaces[0].PortID]
	switch inUse := evidence.HasAddressOf(main, c.pod); {
	case c.inherited && !inUse:
		return nil, errors.New("it is left from an earlier pod of that name")
	case exists && c.running() && !inUse:
		return nil, fmt.Errorf("the pod runs with another address than port %s has", main.Port.ID)
	}
	for _, iface := range interfaces {
		port := ports[iface.PortID]
		_, marked := pool.ParseMark(port.Description)
		holder, taken := holders[iface.PortID]
		switch {
		case taken && !c.running():
			return nil, fmt.Errorf("the pod has not started, and %s/%s holds port %s", holder.Namespace, holder.Name, iface.PortID)
		case c.annotated && (marked || s.nodes[port.Spec.Host] != c.pod.Spec.NodeName):
			return nil, fmt.Errorf("port %s is not one of Kuryr's on the pod's node", iface.PortID)
		}
	}
	return interfaces, nil
}

// surveyRunningPods finds the ports of the running pods that Kuryr's objects have not explained.
func (s *survey) surveyRunningPods(ctx context.Context) (err error) {
	witness := &evidence.Witness{Store: s.Store, Planner: s.Planner, Kuryr: true}
	if s.Held, err = witness.Weigh(ctx, s.records, s.pods); err != nil {
		return err
	}
	recorded := sets.New[types.UID]()
	for _, record := range s.records {
		recorded.Insert(record.Spec.Pod.UID)
	}
	for i := range s.pods {
		pod := &s.pods[i]
		switch found := witness.Finding(pod.UID); {
		case recorded.Has(pod.UID) || !store.UsesPorts(pod) || pod.Status.PodIP == "":
		case found.Elsewhere && !slices.Contains(pod.Finalizers, PodFinalizer): // another plugin's
		case len(found.Spec.Interfaces) > 0:
			s.record(found.Spec, "its address "+pod.Status.PodIP+" leads to")
		default:
			s.add(Warn, "Pod "+pod.Namespace+"/"+pod.Name, "no single port on its node has its address "+pod.Status.PodIP, nil)
		}
	}
	return nil
}
