package portstate

// Life says whether a port is new, and whether it may serve another owner.
type Life struct {
	age               age
	singleUse, doomed bool
}

type age uint8

const (
	seasoned age = iota
	fresh
	salvaged
)

// Deliver notes that the port comes from the answer to one of the Manager's creates.
func (l *Life) Deliver() { l.age = fresh }

// Salvage is Deliver for a port that a search found, since its create got no answer.
func (l *Life) Salvage() { l.age = salvaged }

// Season notes that the port has turned idle, or has a pod.
func (l *Life) Season() { l.age = seasoned }

// LimitToOneUse notes that the port's owner chose its addresses or MAC.
func (l *Life) LimitToOneUse() { l.singleUse = true }

// Doom has the port deleted rather than reused.
func (l *Life) Doom() { l.doomed = true }

// Resume takes over from the entry of a port that was taken for gone, and is back.
func (l *Life) Resume(old Life) { l.singleUse, l.doomed = l.singleUse || old.singleUse, old.doomed }

// IsFresh reports a port from one of the Manager's creates that no pod can have had.
func (l Life) IsFresh() bool { return l.age != seasoned }

// IsSalvaged reports a fresh port that Neutron may have left half made.
func (l Life) IsSalvaged() bool { return l.age == salvaged }

// IsSingleUse reports that the port's owner chose its addresses or MAC.
func (l Life) IsSingleUse() bool { return l.singleUse }

// IsSpent reports a port that must not be handed out any more.
func (l Life) IsSpent() bool { return l.doomed || l.singleUse && !l.IsFresh() }
