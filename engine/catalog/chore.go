package catalog

import (
	"context"
	"log/slog"
	"time"

	"freshet/engine/wake"
)

const (
	// LongRest keeps a chore whose cost grows with the number of tables to a small share of the time.
	LongRest = 200
	// A run that takes up to quickRun earns no rest, and none earns more than longestRest.
	quickRun    = 25 * time.Millisecond
	longestRest = 30 * time.Second
)

// Chore is upkeep that the leader repeats.
type Chore struct {
	Name     string
	Interval time.Duration
	// Rest is how many times as long as its runs take the pause is, if that is more than Interval.
	Rest int
}

// Repeat returns when ctx is done or the leader is deposed. Other failures are logged.
func (c Chore) Repeat(ctx context.Context, log *slog.Logger, run func(context.Context) error) error {
	// The quickest of the last runs counts, since one that found work or met a lock says little of the next.
	var recent [4]time.Duration
	for round := 0; ; round++ {
		pause := c.Interval
		if usual := min(recent[0], recent[1], recent[2], recent[3]); usual > quickRun {
			pause = min(max(pause, time.Duration(c.Rest)*usual), longestRest)
		}
		if err := wake.After(ctx, pause); err != nil {
			return err
		}
		started := time.Now()
		if err := run(ctx); IsDeposed(err) {
			return err
		} else if err != nil && !IsTransient(err) && ctx.Err() == nil {
			log.Warn("cannot "+c.Name, "error", err)
		}
		recent[round%len(recent)] = time.Since(started)
	}
}
