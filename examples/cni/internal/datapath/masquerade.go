package datapath

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/portpool/portpool/examples/cni/internal/wiring"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// Masquerade gives the node's own address to what it forwards to or for pods. Neutron
// would drop a packet with another source, and the reply would bypass the node's NAT.
// It replaces this table in one step, or with no destinations removes it:
//
//	table inet portpool {
//		chain postrouting {
//			type nat hook postrouting priority srcnat + 1
//			oifname "ppgw*" ct status dnat masquerade
//			iifname "ppgw*" ct status dnat masquerade
//			iifname "ppgw*" ip daddr DESTINATION masquerade
//		}
//	}
func Masquerade(destinations []netip.Prefix) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "portpool"})
	if len(destinations) == 0 {
		conn.DelTable(table)
	} else {
		chain := conn.AddChain(&nftables.Chain{
			Table: table, Name: "postrouting", Type: nftables.ChainTypeNAT,
			// After kube-proxy, which clears its own marks as it masquerades.
			Hooknum: nftables.ChainHookPostrouting, Priority: new(*nftables.ChainPriorityNATSource + 1),
		})
		conn.FlushChain(chain)
		add := func(conditions ...[]expr.Any) {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: append(slices.Concat(conditions...), &expr.Masq{})})
		}
		add(onGateway(expr.MetaKeyOIFNAME), translated())
		add(onGateway(expr.MetaKeyIIFNAME), translated())
		for _, destination := range destinations {
			add(onGateway(expr.MetaKeyIIFNAME), addressedTo(destination))
		}
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write the nftables table portpool: %w", err)
	}
	return nil
}

// onGateway compares only the start of an interface's name.
func onGateway(direction expr.MetaKey) []expr.Any {
	return []expr.Any{&expr.Meta{Key: direction, Register: 1}, &expr.Cmp{Register: 1, Data: []byte(v1.GatewayInterfacePrefix)}}
}

// translated matches the connections whose destination kube-proxy has changed.
func translated() []expr.Any {
	const dstNAT = 1 << 5 // IPS_DST_NAT
	bit := binaryutil.NativeEndian.PutUint32(dstNAT)
	return append([]expr.Any{&expr.Ct{Key: expr.CtKeySTATUS, Register: 1}}, maskedEqual(bit, bit)...)
}

func addressedTo(prefix netip.Prefix) []expr.Any {
	family, field := byte(unix.NFPROTO_IPV4), &expr.Payload{Offset: 16, Len: net.IPv4len}
	if prefix.Addr().Is6() {
		family, field = unix.NFPROTO_IPV6, &expr.Payload{Offset: 24, Len: net.IPv6len}
	}
	field.Base, field.DestRegister = expr.PayloadBaseNetworkHeader, 1
	network := wiring.IPNet(prefix.Masked())
	return append([]expr.Any{
		&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{family}}, field,
	}, maskedEqual(network.Mask, network.IP)...)
}

func maskedEqual(mask, value []byte) []expr.Any {
	return []expr.Any{
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))},
		&expr.Cmp{Register: 1, Data: value},
	}
}
