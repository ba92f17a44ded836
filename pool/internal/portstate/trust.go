// Package portstate has what the Manager knows of a port, apart from the list that
// it is on. The fields are private, so each value changes only by a named transition.
// Every zero value describes a clean port that the Manager made itself.
package portstate

// Trust is how sure the Manager is that no pod uses an unleased port:
//
//	witnessed -> unverified -> verified -> explained -> witnessed
//
// A port is inherited if the Manager did not see its last user release it. That is
// every level but witnessed.
type Trust struct{ level trustLevel }

type trustLevel uint8

const (
	witnessed trustLevel = iota
	unverified
	rested      // unverified, but it had been free for a whole cool-down when it was found
	uninspected // unverified, but idle, so it is read before it is handed out
	forfeit     // unverified, but its pod is known to be gone, whatever its status says
	verified    // just found free, so it may be reset or deleted
	explained   // found free once, so it is no sign of a mass loss; it is verified again before a write
)

// Inherit makes the port unverified, whatever was known of it.
func (t *Trust) Inherit() { t.level = unverified }

// InheritRested is Inherit for a port that needs no cool-down.
func (t *Trust) InheritRested() { t.level = rested }

// InheritIdle is Inherit for a port that is stocked although only a listing has shown it clean.
func (t *Trust) InheritIdle() { t.level = uninspected }

// Forfeit is Inherit for a port whose pod is known to be gone.
func (t *Trust) Forfeit() { t.level = forfeit }

// SendToInspection ends the privilege of a rested or uninspected port.
func (t *Trust) SendToInspection() {
	if t.level == rested || t.level == uninspected {
		t.level = unverified
	}
}

// Verify notes that an inherited port has just been found free.
func (t *Trust) Verify() {
	if t.IsInherited() {
		t.level = verified
	}
}

// Stock follows the port's turning idle, where a verification goes stale.
func (t *Trust) Stock() {
	if t.level == verified {
		t.level = explained
	}
}

// Witness notes that the port is leased, so that the Manager will see its release.
func (t *Trust) Witness() { t.level = witnessed }

// IsInherited reports that the Manager did not see the port's last user release it.
func (t Trust) IsInherited() bool { return t.level != witnessed }

// NeedsVerifying reports that the port must be found free before it is reset or deleted.
func (t Trust) NeedsVerifying() bool { return t.level != witnessed && t.level != verified }

// IsUnexplained reports a port that may be a running pod's, and so counts towards a mass loss.
func (t Trust) IsUnexplained() bool { return t.level >= unverified && t.level <= uninspected }

// HasRested reports that only an inspection stands between the port and a waiter.
func (t Trust) HasRested() bool { return t.level == rested }

// IsUninspected reports an idle port that must be read before it is handed out.
func (t Trust) IsUninspected() bool { return t.level == uninspected }

// IsForfeit reports that the port's pod is known to be gone.
func (t Trust) IsForfeit() bool { return t.level == forfeit }
