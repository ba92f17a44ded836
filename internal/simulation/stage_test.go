package simulation

import (
	"sync"
	"time"
)

// stage runs the actors of one seed.
type stage struct {
	// mu guards the stage, and the fields that follow it where it is embedded. An actor holds it except
	// inside blocking, so what it does between two calls to the Manager is atomic to the others.
	mu   sync.Mutex
	dice dice
	// running counts the actors, and waiting has their calls that have not returned.
	running int
	waiting map[*string]time.Time
}

func newStage(d dice) stage { return stage{dice: d, waiting: map[*string]time.Time{}} }

// spawn starts an actor.
func (s *stage) spawn(act func(dice)) {
	d := s.dice.fork()
	s.running++
	go func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		act(d)
		s.running--
	}()
}

func (s *stage) blocking(f func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	f()
}
