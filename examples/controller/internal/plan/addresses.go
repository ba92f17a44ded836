package plan

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/portpool/portpool/examples/controller/internal/store"
)

const (
	// AnnotationAddresses on a pod lists the addresses that its main interface must have.
	AnnotationAddresses = "portpool.portpool.github.io/addresses"
	// AnnotationPairs on a pod lists further addresses that its main interface may use, such as a VIP.
	AnnotationPairs = "portpool.portpool.github.io/address-pairs"

	maxAddresses = 16
)

// chooseAddresses applies a pod's annotations to its main interface.
func (p *Planner) chooseAddresses(main *Interface, pod *corev1.Pod) (err error) {
	if err := p.setIdentity(main, split(pod.Annotations[AnnotationAddresses]), ""); err != nil {
		return fmt.Errorf("%w: %s: %w", ErrRefused, AnnotationAddresses, err)
	}
	keeps := store.NewSpec(pod).Pod.StatefulSetUID != ""
	if text, set := pod.Annotations[store.AnnotationKeepAddress]; set {
		if wanted, err := strconv.ParseBool(strings.TrimSpace(text)); err != nil || wanted && !keeps {
			return fmt.Errorf("%w: %s must be true or false, and true only for a StatefulSet's pod", ErrRefused, store.AnnotationKeepAddress)
		}
	}
	if main.Pairs, err = p.Pairs(pod); keeps && main.Pairs == nil {
		main.Pairs = []netip.Addr{} // the last pod of its name may have had some
	}
	return err
}

// Pairs returns the addresses of a pod's AnnotationPairs. With an error it returns
// none, so that withdrawing a range takes effect on running pods too.
func (p *Planner) Pairs(pod *corev1.Pod) ([]netip.Addr, error) {
	addresses, err := parseAddresses(split(pod.Annotations[AnnotationPairs]))
	for _, address := range addresses {
		if !slices.ContainsFunc(p.PairRanges, func(r netip.Prefix) bool { return r.Contains(address) }) {
			err = fmt.Errorf("%s is in none of the controller's --address-pair-ranges", address)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrRefused, AnnotationPairs, err)
	}
	return addresses, nil
}

func (p *Planner) setIdentity(iface *Interface, addresses []string, mac string) (err error) {
	if (len(addresses) > 0 || mac != "") && !p.AddressAnnotations {
		return errors.New("the controller runs without --address-annotations")
	}
	if mac != "" {
		if iface.MAC, err = net.ParseMAC(mac); err != nil {
			return fmt.Errorf("%.64q is not a MAC address", mac)
		}
	}
	iface.Addresses, err = parseAddresses(addresses)
	return err
}

// parseAddresses takes each with or without a prefix length, as Multus does. It returns them sorted.
func parseAddresses(texts []string) (addresses []netip.Addr, _ error) {
	if len(texts) > maxAddresses {
		return nil, fmt.Errorf("it has %d addresses, and the limit is %d", len(texts), maxAddresses)
	}
	for _, text := range texts {
		address, err := netip.ParseAddr(text)
		if prefix, prefixErr := netip.ParsePrefix(text); prefixErr == nil {
			address = prefix.Addr()
		} else if err != nil {
			return nil, fmt.Errorf("%.64q is not an IP address", text)
		}
		addresses = append(addresses, address.Unmap())
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses), nil
}
