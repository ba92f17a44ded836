// Package cloud builds the gophercloud networking client that the drivers need.
//
// [Connect] covers most programs: it reads clouds.yaml or the variables of an
// openrc file, and logs in. [LoadCloudConf] reads cloud-provider-openstack's file.
// [Credentials] and [ConnectFunc] are for programs that keep their credentials
// elsewhere, and [FromV1] for those still on gophercloud v1.
//
// Every client made here
//
//   - logs in again when its token is refused, once for all concurrent callers;
//   - pauses after a failed login, so that a changed password does not lock the account;
//   - keeps its connections open from one burst of calls to the next;
//   - repeats no request other than one refused for its token, because a
//     repeated create leaks ports;
//   - leaves deadlines to each call's context, because a bulk create can take
//     minutes.
package cloud
