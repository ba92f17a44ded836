// Package acceptance holds the scenarios that the library must pass end to end.
// Each is written once: "go test" runs it on the fake Neutron, and with the tag
// "live" on a real one. Those that kill a process, restart Neutron or revoke a
// token are live only.
package acceptance
