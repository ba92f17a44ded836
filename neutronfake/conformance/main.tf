terraform {
  required_providers {
    # The address under which conda-forge installs the provider.
    openstack = { source = "hashicorp/openstack" }
  }
}

variable "public" {
  description = "Name of the external network"
  type        = string
}

data "openstack_networking_network_v2" "public" {
  name = var.public
}

resource "openstack_networking_network_v2" "private" {
  name = "private"
  tags = ["terraform"]
}

resource "openstack_networking_subnet_v2" "private" {
  network_id = openstack_networking_network_v2.private.id
  cidr       = "192.0.2.0/24"
}

resource "openstack_networking_router_v2" "edge" {
  name                = "edge"
  external_network_id = data.openstack_networking_network_v2.public.id
}

resource "openstack_networking_router_interface_v2" "private" {
  router_id = openstack_networking_router_v2.edge.id
  subnet_id = openstack_networking_subnet_v2.private.id
}

resource "openstack_networking_port_v2" "port" {
  for_each       = toset(["parent", "subport"])
  name           = each.key
  network_id     = openstack_networking_network_v2.private.id
  admin_state_up = true
  fixed_ip {
    subnet_id = openstack_networking_subnet_v2.private.id
  }
}

resource "openstack_networking_trunk_v2" "vm" {
  name           = "vm"
  admin_state_up = true
  port_id        = openstack_networking_port_v2.port["parent"].id
  sub_port {
    port_id           = openstack_networking_port_v2.port["subport"].id
    segmentation_type = "vlan"
    segmentation_id   = 10
  }
}

resource "openstack_networking_floatingip_v2" "vm" {
  pool       = var.public
  port_id    = openstack_networking_port_v2.port["parent"].id
  depends_on = [openstack_networking_router_interface_v2.private]
}
