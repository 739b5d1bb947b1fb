// Package wake holds the two ways in which the engine's loops rest.
package wake

import (
	"context"
	"time"
)

// Signal wakes one loop. Signals sent while it is busy count as one.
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

// After returns when a pause is over, or with an error when ctx is done.
func After(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}
