package pool

import (
	"fmt"
	"time"
)

const (
	// secondLook is the least time between two answers that count as independent.
	secondLook = 2 * time.Second
	// verifyPatience is how long waiters count on ports that the guard has yet to pass.
	verifyPatience = 3 * time.Second
	// A loss is unusual from massLoss ports on, if it hits more than one lease in massShare.
	massLoss, massShare = 10, 3
)

// guard keeps one rule: nothing that a pod may be using is given up, deleted,
// reset or handed out on one missing answer. There are three such answers:
//
//   - Neutron does not show a port, or shows it cut off (core_guard_missing.go).
//   - The record does not list a port that the Manager did not see released (core_guard_inherited.go).
//   - Prune's list lacks an owner (core_guard_prune.go).
//
// Each is checked against a second answer and against the port's status. If too
// much seems lost at once, even that is not believed, and the brake goes on. It lifts by
// itself if further evidence bears the loss out. An empty answer is never such evidence.
type guard struct {
	*ledger
	inspector *inspector
	recycler  *recycler
	lessor    *lessor
	importer  *importer

	missing   missingPorts
	inherited inheritedPorts
	rival     rivalry
	// unpruned are the claims that Prune has left in doubt, with the clock when it began.
	unpruned      []*claim
	unprunedSince uint64
	// unlistedSince has the time from which Prune's lists have lacked a claim, and had others.
	unlistedSince map[*claim]time.Time
	spareTimer    timer
	// brakes has, for each kind of loss, why the brake is on.
	brakes [lossKinds]error
}

type lossKind uint8

const (
	lossOfPorts lossKind = iota
	lossOfRecords
	lossOfOwners
	rivalManager
	lossKinds
)

func newGuard(l *ledger, in *inspector, r *recycler, le *lessor, im *importer) *guard {
	g := &guard{ledger: l, inspector: in, recycler: r, lessor: le, importer: im}
	g.missing = missingPorts{suspicions: map[*port]*suspicion{}}
	g.inherited = inheritedPorts{stages: map[*port]verifyStage{}, backOff: newBackOff(time.Second, 30*time.Second)}
	g.inherited.timer.Value, g.rival.resume.Value, g.spareTimer.Value = g.rereadRecord, g.stopYielding, g.labelSpares
	return g
}

// longHold is how long an answer must stay the same to be believed in spite of the brake.
func (g *guard) longHold() time.Duration { return 4 * g.cfg.ReconcileEvery }

func isMassLoss(lost, of int) bool { return lost >= massLoss && lost*massShare > of }

// brakeErr says why the brake is on, or is nil.
func (g *guard) brakeErr() error {
	for _, err := range g.brakes {
		if err != nil {
			return err
		}
	}
	return nil
}

// brake puts the brake on for one kind of loss.
func (g *guard) brake(kind lossKind, format string, args ...any) {
	wasOn := g.brakes[kind] != nil
	if g.brakes[kind] = fmt.Errorf(format, args...); !wasOn {
		g.warn("the brake is on", "reason", g.brakes[kind])
		g.emit(Event{Kind: EventBrakeOn, Err: g.brakes[kind]})
	}
}

func (g *guard) lift(kind lossKind) {
	if g.brakes[kind] == nil {
		return
	}
	if g.brakes[kind] = nil; g.brakeErr() == nil {
		g.info("the brake is off")
		g.emit(Event{Kind: EventBrakeOff})
	}
}

// confirmLoss takes an operator's word for all that is in doubt now. It returns
// the number of ports and owners that this settles.
func (g *guard) confirmLoss() int {
	n := g.giveUpMissing() + g.pruneUnpruned() + g.forfeitInherited()
	g.stopYielding()
	for kind := range lossKinds {
		g.lift(kind)
	}
	return n
}
