package pool

import (
	"errors"
	"time"
)

// future is the outcome of work that a caller may wait for.
type future struct {
	done bool
	err  error
	// cause is the last transient error, and retryAt the time of the next attempt.
	cause   error
	retryAt time.Time
	// values are those of the context of the caller that began the work.
	values contextValues

	// awaited has the future reported in effects when it finishes.
	awaited bool
	// onLeave, if set, handles a caller that stops waiting, and returns the cause of
	// the delay. Otherwise the future finishes with the caller's error.
	onLeave func(err error) (cause error)
	// onFinish ends a pause of the work that it stands for.
	onFinish func()
}

// result is a future with a value.
type result[T any] struct {
	future
	value T
}

// contextValues is the part of a context that the core carries for the shell.
type contextValues interface{ Value(key any) any }

// finish sets a future's outcome, unless it has one.
func (e *env) finish(f *future, err error) {
	if f.done {
		return
	}
	f.done, f.err = true, err
	if f.awaited {
		e.out.finished = append(e.out.finished, f)
	}
	if f.onFinish != nil {
		e.soon(f.onFinish)
	}
}

// leave is for a caller whose context has ended. It returns the caller's error.
func (e *env) leave(f *future, err error) error {
	if f.onLeave != nil {
		return withCause(err, f.onLeave(err))
	}
	e.finish(f, err)
	return withCause(err, f.cause)
}

func (f *future) delayed(cause error, retryAt time.Time) { f.cause, f.retryAt = cause, retryAt }

var errAbandoned = errors.New("nobody waits for the outcome any more")

// checkWanted fails once a future has finished. A nil future never does.
func (f *future) checkWanted() error {
	if f != nil && f.done {
		return errAbandoned
	}
	return nil
}

// operation is work of one or more calls. It calls done exactly once, in this step or a later one.
type operation func(done func(error))

func nothing(done func(error)) { done(nil) }

func failure(err error) operation { return func(done func(error)) { done(err) } }

// then runs next if first succeeds.
func (first operation) then(next operation) operation {
	return func(done func(error)) {
		first(func(err error) {
			if err != nil {
				done(err)
			} else {
				next(done)
			}
		})
	}
}

// sleepUntil waits for a time, or fails if f finishes first.
func (e *env) sleepUntil(f *future, t time.Time) operation {
	return func(done func(error)) {
		if f.done || !t.After(e.now) {
			done(f.checkWanted())
			return
		}
		wake := e.after(t.Sub(e.now), func() {
			f.onFinish = nil
			done(f.checkWanted())
		})
		f.onFinish = func() {
			if wake.Pending() {
				e.timers.Stop(wake)
				wake.Value()
			}
		}
	}
}

// retry repeats try until it succeeds, fails for good or f has finished. A call
// under way is never cut short, since its outcome would then be unknown.
// delayed hears of each transient error.
func (e *env) retry(f *future, delayed func(cause error, retryAt time.Time), try operation) operation {
	return func(done func(error)) {
		pauses := urgentBackOff()
		var attempt func(at time.Time)
		attempt = func(at time.Time) {
			e.sleepUntil(f, at).then(try)(func(err error) {
				if err == nil || isPermanent(err) || f.done {
					done(err)
					return
				}
				retryAt := e.now.Add(e.pause(&pauses))
				delayed(err, retryAt)
				attempt(retryAt)
			})
		}
		attempt(e.now)
	}
}
