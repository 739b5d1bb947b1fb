// Package wake holds the ways in which the engine's loops rest.
package wake

import (
	"context"
	"time"
)

// Signal wakes one loop. Signals sent while it is busy count as one. The nil signal is never sent.
type Signal chan struct{}

// NewSignal returns a signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never waits.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Await returns when the signal is sent, or with an error when ctx is done.
func (s Signal) Await(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-s:
		return nil
	}
}

// Within waits for the signal no longer than a pause, and reports whether it came.
func (s Signal) Within(ctx context.Context, pause time.Duration) (sent bool, _ error) {
	select {
	case <-ctx.Done():
		return false, ctx.Err()
	case <-s:
		return true, nil
	case <-time.After(pause):
		return false, nil
	}
}

// After returns when a pause is over, or with an error when ctx is done.
func After(ctx context.Context, pause time.Duration) error {
	_, err := Signal(nil).Within(ctx, pause)
	return err
}

// Backoff is a pause that doubles with each failure.
type Backoff struct{ First, Last time.Duration }

// Next returns the pause that follows another, or the first after zero.
func (b Backoff) Next(pause time.Duration) time.Duration { return min(max(2*pause, b.First), b.Last) }
