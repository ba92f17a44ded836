// Package portpool is the root of a module that keeps pools of ready OpenStack
// Neutron ports, so that a pod gets its network at once. It has no code itself.
//
// docs/tutorial.md builds a small controller with it. To use the pools:
//
//   - pool has the Manager, its Config and its guarantees.
//   - drivers/neutron makes a Manager for bare-metal hosts, drivers/nested for
//     VMs with trunks, and drivers/multi for a mix.
//   - drivers/kuryrconf makes one from a kuryr.conf.
//   - drivers/cloud makes the Neutron client, from clouds.yaml, openrc or cloud.conf.
//
// To operate them, pool/poolmetrics exports Prometheus metrics and
// pool/pooladmin serves a unix socket for the poolctl command.
//
// To test, neutronfake is an in-memory Neutron, and pool/pooltest checks a
// Backend of your own.
package portpool
