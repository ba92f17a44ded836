// Package neutronfake is an in-memory OpenStack Neutron for tests. It answers
// as Neutron 21 or 26 with ML2/OVN does, traps included, and a contract suite
// holds it to that by sending the same requests to both.
//
//	fake := neutronfake.Start(t)
//	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
//	client := fake.Client() // a gophercloud client that opens no socket
//
// A [Server] is also an [net/http.Handler], so any client can reach it through
// [net/http/httptest]. Until [WithKeystone] is given it asks for no token, and
// takes every caller for an admin of [DefaultProjectID].
//
// The methods that seed, change and inspect state act at once: they meet no
// fault or latency and are not counted as calls. Those named Add are for
// set-up, and panic with Neutron's message when it would refuse their input.
// Those that can race with the code under test return an error instead.
//
// Seeding takes addresses as text, as a test writes them, and results hold
// [net/netip] values.
//
// Ids, addresses and jitter come from a seed, so the same requests in the same
// order get the same answers. The fake starts no goroutine or timer unless
// latency or a fault needs one, and works inside a [testing/synctest] bubble
// when it is created there.
package neutronfake
