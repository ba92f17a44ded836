// Package pool keeps Neutron ports ready, so that an owner gets one from memory.
//
// A [Manager] has one pool for each [Spec] it is asked for. It decides what to
// create, reset and delete, and when; a [Backend] knows how. Most programs get
// their Manager from one of the packages in drivers, run [Manager.Start] in
// a goroutine, and then call [Manager.Acquire] and [Manager.Release].
//
// # Guarantees
//
// Nothing that a pod may be using is deleted, reset or handed out on one missing
// answer from Neutron, [Config.Held] or [Manager.Prune]'s list. If much seems to
// vanish at once, a brake goes on; see [Manager.ConfirmLoss].
//
// The rest assume that Managers with one [Config.ID] overlap for less than a
// cool-down, and that Neutron finishes a request in bounded time.
//
//  1. A port has at most one owner, across crashes too. Repeating Acquire gives
//     the same port.
//  2. A port is handed out with exactly the groups asked for, and has had no other
//     for a whole cool-down. It has a binding that did not fail,
//     an address (unless it is unplaced on a routed network), and
//     nothing left by its last user, as last observed.
//  3. Every port the Manager created is leased, pooled, set aside or deleted within
//     two reconcile periods of Neutron finishing the request, whatever reply was
//     lost and wherever the process was killed.
//  4. It changes only ports that it marked, that [Config.Adopt] covers, or that
//     the caller lent. It never deletes the last kind.
//  5. Waiters on one pool are served in order. A cancelled caller cancels no
//     shared work and leaks nothing.
//  6. While the quota, subnet or trunk has room, if only in cooling ports or
//     another pool's idle ones, a waiter gets a port. Otherwise it is told so
//     promptly. Transient errors are retried until the caller's context ends.
//  7. Blocking calls wait for recovery, and fail with [ErrClosed] once Start's
//     context has ended. Nothing is deleted or freed on an incomplete listing.
//  8. When [Manager.Drain] returns, the matching pools have no unleased port.
package pool
