package portstate

// Field is a set of a port's attributes that the Manager writes.
type Field uint8

// The fields.
const (
	Name Field = 1 << iota
	Mark
	Groups
	Host
	Attributes
	Tags
	// Spare is a name that shows a successor that the port was idle.
	Spare

	anyField // of an unanswered write
)

// Writes is what the Manager has written to a port. Reads may lag, so they do not replace it.
type Writes struct {
	// differs has the fields that are not as on a clean port, or for Groups may not be as the ledger says.
	differs Field
	// unanswered has the fields of the writes that may still land.
	unanswered Field
}

// Set notes whether fields now differ from a clean port's.
func (w *Writes) Set(fields Field, differ bool) {
	if w.differs &^= fields; differ {
		w.differs |= fields
	}
}

// Differs reports whether a field is not as on a clean port. For Name that is an
// owner's name, for Mark none, and for Host another than the port was made with. For
// Groups it means that Neutron may have others than the ledger.
func (w Writes) Differs(field Field) bool { return w.differs&field != 0 }

// LoseAnswer notes a write of unknown outcome, which taints the port for good.
func (w *Writes) LoseAnswer(fields Field) { w.unanswered |= fields | anyField }

// Expect notes that an earlier Manager's write to the field may still land.
func (w *Writes) Expect(field Field) { w.unanswered |= field }

// Concede gives up undoing a late write. A port that is tainted stays so.
func (w *Writes) Concede(field Field) { w.unanswered &^= field }

// Resume takes over from the entry of a port that was taken for gone, and is back.
func (w *Writes) Resume(old Writes) { w.unanswered = old.unanswered & anyField }

// MayChange reports that a write to the field may still land, or has landed late.
func (w Writes) MayChange(field Field) bool { return w.unanswered&field != 0 }

// IsTainted reports that a write may still land, so the port must never pass to another owner.
func (w Writes) IsTainted() bool { return w.unanswered&anyField != 0 }
