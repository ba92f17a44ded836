package portstate

// Presence says whether Neutron shows a port.
type Presence struct{ is presence }

type presence uint8

const (
	accountedFor presence = iota
	missing               // a read did not show it, which alone proves nothing
	vanished              // somebody else has deleted it
)

// Miss notes that a read did not show the port.
func (p *Presence) Miss() { p.is = missing }

// Vanish notes that somebody else has deleted the port.
func (p *Presence) Vanish() { p.is = vanished }

// AccountFor notes that the port was shown after all, or that nothing is left of it.
func (p *Presence) AccountFor() { p.is = accountedFor }

// IsMissing reports that it is not known yet whether the port exists.
func (p Presence) IsMissing() bool { return p.is == missing }

// HasVanished reports a deleted port that its driver has not cleaned up after.
func (p Presence) HasVanished() bool { return p.is == vanished }
