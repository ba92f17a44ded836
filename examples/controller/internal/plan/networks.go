package plan

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/pool"
)

const (
	// AnnotationNetworks on a pod asks for more interfaces.
	AnnotationNetworks = "k8s.v1.cni.cncf.io/networks"
	// AnnotationSubnet on a network attachment definition names its subnet.
	AnnotationSubnet = "openstack.org/kuryr-config"

	maxExtraInterfaces = 32
	maxInterfaceName   = 15
)

// DefinitionKind is the type of network attachment definitions.
var DefinitionKind = schema.GroupVersionKind{Group: "k8s.cni.cncf.io", Version: "v1", Kind: "NetworkAttachmentDefinition"}

var interfaceName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,14}$`)

// attachment is one entry of AnnotationNetworks.
type attachment struct {
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Interface string   `json:"interface"`
	IPs       []string `json:"ips"`
	MAC       string   `json:"mac"`
	// unsupported has the names of its other keys that are set.
	unsupported []string
}

var supportedKeys = []string{"namespace", "name", "interface", "ips", "mac"}

// parseAttachments reads a JSON list, or namespace/name@interface separated by commas.
func parseAttachments(text string) ([]attachment, error) {
	var attachments []attachment
	if strings.HasPrefix(strings.TrimSpace(text), "[") {
		var entries []map[string]json.RawMessage
		if err := cmp.Or(json.Unmarshal([]byte(text), &attachments), json.Unmarshal([]byte(text), &entries)); err != nil {
			return nil, err
		}
		for i, entry := range entries {
			for _, key := range slices.Sorted(maps.Keys(entry)) {
				if !slices.Contains(supportedKeys, strings.ToLower(key)) && !slices.Contains([]string{"null", `""`, "{}"}, string(entry[key])) {
					attachments[i].unsupported = append(attachments[i].unsupported, key)
				}
			}
		}
		return attachments, nil
	}
	for _, entry := range split(text) {
		var a attachment
		a.Name, a.Interface, _ = strings.Cut(entry, "@")
		if namespace, name, ok := strings.Cut(a.Name, "/"); ok {
			a.Namespace, a.Name = namespace, name
		}
		attachments = append(attachments, a)
	}
	return attachments, nil
}

// ExtraInterfaces lists those that a pod's AnnotationNetworks asks for, without groups.
func (p *Planner) ExtraInterfaces(ctx context.Context, pod *corev1.Pod) ([]Interface, error) {
	attachments, err := parseAttachments(pod.Annotations[AnnotationNetworks])
	if err != nil {
		return nil, refuseNetworks("%v", err)
	}
	if len(attachments) > maxExtraInterfaces {
		return nil, refuseNetworks("it has %d networks, and the limit is %d", len(attachments), maxExtraInterfaces)
	}
	var interfaces []Interface
	taken := map[string]bool{v1.MainInterface: true, "lo": true}
	for _, a := range attachments {
		if a.Interface != "" && taken[a.Interface] {
			return nil, refuseNetworks("the interface name %.64q is invalid or taken", a.Interface)
		}
		taken[a.Interface] = true
	}
	for position, a := range attachments {
		network, err := p.networkOf(ctx, pod, a)
		if err != nil {
			return nil, err
		}
		if network.subnetID == "" {
			continue // another plugin's network
		}
		if len(a.unsupported) > 0 {
			return nil, refuseNetworks("%.200q cannot be honoured for %s; only %q can", a.unsupported, a.Name, supportedKeys)
		}
		name := a.Interface
		switch {
		case name != "":
		case network.viaMultus:
			if name = fmt.Sprint("net", position+1); taken[name] { // as Multus names it
				return nil, refuseNetworks("the interface name %.64q is invalid or taken", name)
			}
		default:
			name = freeName(taken, len(interfaces)+1)
		}
		taken[name] = true
		if name, err = network.recordedName(name); err != nil {
			return nil, err
		}
		iface := Interface{
			Name: name, Definition: cmp.Or(a.Namespace, pod.Namespace) + "/" + a.Name,
			Spec: pool.Spec{ProjectID: p.Conf.Spec.ProjectID, SubnetIDs: []string{network.subnetID}},
		}
		if err := p.setIdentity(&iface, a.IPs, a.MAC); err != nil {
			return nil, refuseNetworks("the ips or mac asked of %s: %v", a.Name, err)
		}
		interfaces = append(interfaces, iface)
	}
	return interfaces, nil
}

func freeName(taken map[string]bool, first int) string {
	for n := first; ; n++ {
		if name := fmt.Sprint("eth", n); !taken[name] {
			return name
		}
	}
}

// network is what a definition says.
type network struct {
	subnetID  string
	viaMultus bool
}

// recordedName checks an interface's name, and returns what the pod's record calls it.
func (n network) recordedName(name string) (string, error) {
	switch longest := maxInterfaceName - len(v1.ReservedPrefix); {
	case !interfaceName.MatchString(name):
		return "", refuseNetworks("the interface name %.64q is invalid or taken", name)
	case !n.viaMultus:
		return name, nil
	case len(name) > longest:
		return "", refuseNetworks("under Multus, the interface name %q may have %d characters", name, longest)
	}
	return v1.ReservedPrefix + name, nil
}

// networkOf returns no subnet for a definition that has no AnnotationSubnet.
func (p *Planner) networkOf(ctx context.Context, pod *corev1.Pod, a attachment) (network, error) {
	key := client.ObjectKey{Namespace: cmp.Or(a.Namespace, pod.Namespace), Name: a.Name}
	if len(validation.IsDNS1123Subdomain(key.Name)) > 0 {
		return network{}, refuseNetworks("%.64q is not a network's name", key.Name)
	}
	if len(validation.IsDNS1123Label(key.Namespace)) > 0 {
		return network{}, refuseNetworks("%.64q is not a namespace's name", key.Namespace)
	}
	var definition unstructured.Unstructured
	definition.SetGroupVersionKind(DefinitionKind)
	err := p.API.Get(ctx, key, &definition)
	allowed := key.Namespace == pod.Namespace || slices.Contains(p.SharedNamespaces, key.Namespace)
	text, ours := definition.GetAnnotations()[AnnotationSubnet]
	switch {
	case !allowed && (apierrors.IsNotFound(err) || meta.IsNoMatchError(err)):
		return network{}, nil // it could never be ours to wait for
	case err != nil:
		return network{}, fmt.Errorf("read the network attachment definition %s: %w", key, err)
	case !ours:
		return network{}, nil
	case !allowed:
		return network{}, refuseNetworks("the namespace %.64q is not in --shared-network-namespaces", key.Namespace)
	}
	var config struct {
		SubnetID   string `json:"subnetId"`
		DriverType string `json:"driverType"`
	}
	switch err := json.Unmarshal([]byte(text), &config); {
	case err != nil:
		return network{}, refuseNetworks("%s of %s: %v", AnnotationSubnet, key, err)
	case config.SubnetID == "" || config.DriverType != "":
		return network{}, refuseNetworks("%s of %s must have a subnetId and no driverType", AnnotationSubnet, key)
	}
	return network{subnetID: config.SubnetID, viaMultus: callsOurPlugin(&definition)}, nil
}

// callsOurPlugin reports whether a definition has a CNI configuration, or a list, that starts with portpool.
func callsOurPlugin(definition *unstructured.Unstructured) bool {
	text, _, _ := unstructured.NestedString(definition.Object, "spec", "config")
	var config struct {
		Type    string
		Plugins []struct{ Type string }
	}
	_ = json.Unmarshal([]byte(text), &config) // Multus reports a malformed one
	if len(config.Plugins) > 0 {
		config.Type = config.Plugins[0].Type
	}
	return config.Type == "portpool"
}

func refuseNetworks(format string, args ...any) error {
	return fmt.Errorf("%w: %s: %s", ErrRefused, AnnotationNetworks, fmt.Sprintf(format, args...))
}
