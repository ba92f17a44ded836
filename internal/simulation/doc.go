// Package simulation tests the pool's guarantees under faults. It has only
// tests: each seed runs pods, an operator and an intruder against a Manager that
// is killed and restarted, on a fake Neutron that misbehaves, in virtual time.
// What happened is judged by the fake's state. See README.md.
package simulation
