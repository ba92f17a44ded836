// Package pool keeps Neutron ports ready, so that an owner gets one from memory.
//
// # Start here
//
// Most programs need seven names:
//
//   - [DefaultConfig] gives a [Config]. Pass it to New in one of the packages in drivers.
//   - That returns a [Manager], which implements [PoolDriver]. Run [Manager.Start] in a goroutine.
//   - [Manager.Acquire] takes a [Request], whose [Spec] says what port is wanted, and
//     returns a [Lease]. [Manager.Release] gives the port back.
//
// Set [Config.Live], so that an owner whose Release is lost leaks no port.
//
// # Errors to handle
//
// Transient errors are retried until the caller's context ends. Test for the others with [errors.Is]:
//
//   - [ErrQuota], [ErrNoAddresses], [ErrNoVLANs]: there is no room. Tell the user, and ask again later.
//   - [ErrInvalid], [ErrNotFound], [ErrForbidden], [ErrBinding], [ErrUnsupported], [ErrConflict]:
//     the request or the setup is wrong, and the text says how.
//   - [ErrPortGone]: someone deleted the owner's port. Release the owner, and start over.
//   - [ErrNotReady], [ErrDrained]: ask again.
//   - [ErrClosed]: Start's context has ended.
//
// # Guarantees
//
// A port has at most one owner, across crashes too, and none leaks, whatever reply
// is lost. Nothing that a pod may be using is deleted, reset or handed out on one
// missing answer. A port is handed out with exactly the groups asked for, and nothing
// of its last user. The manual's page on guarantees has them in full, with what they assume.
//
// # For authors of a Backend
//
// The Manager decides what to create, reset and delete, and when; a [Backend] knows
// how. Only those who write or wrap one need [New], [Target], [Order], [Handle],
// [Observation], [Query], [Change], and the optional interfaces that [Abilities] lists.
package pool
