package catalog

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"freshet/engine/wake"
)

const (
	// LongRest keeps a chore whose cost grows with the number of tables to a small share of the time.
	LongRest = 200
	// A run that takes up to quickRun earns no rest, and none earns more than longestRest.
	quickRun    = 25 * time.Millisecond
	longestRest = 30 * time.Second
	// Once nothing has been written for quietAfter, runs are quietPause apart, and quietRest times as long as they take.
	quietAfter = 5 * time.Second
	quietPause = 10 * time.Second
	quietRest  = 2000
	// duePause keeps a stream of signals from having a chore run all the time.
	duePause = 50 * time.Millisecond
)

// Chore is upkeep that the leader repeats.
type Chore struct {
	Name     string
	Run      func(context.Context) error
	Interval time.Duration
	// Rest is how many times as long as its runs take the pause is, if that is more than Interval.
	Rest int
	// Due starts a run ahead of time.
	Due wake.Signal
	// Restless is set if work can arise while nothing is written.
	Restless bool
}

// Repeat returns when ctx is done or the leader is deposed. Other failures are logged.
func (l *Leader) Repeat(ctx context.Context, log *slog.Logger, chore Chore) error {
	// The quickest of the last runs counts, since one that found work or met a lock says little of the next.
	var recent [4]time.Duration
	var ranAt time.Time
	reported := ""
	for runs := 0; ; {
		usual, pause := slices.Min(recent[:]), chore.Interval
		if usual > quickRun {
			pause = min(max(pause, time.Duration(chore.Rest)*usual), longestRest)
		}
		due, err := chore.Due.Within(ctx, pause)
		if err != nil {
			return err
		}
		if !due && !chore.Restless && time.Since(ranAt) < max(quietPause, quietRest*usual) && l.lookForWrites(ctx).Before(ranAt.Add(-quietAfter)) {
			continue
		}
		ranAt = time.Now()
		if err := chore.Run(ctx); IsDeposed(err) {
			return err
		} else if err == nil {
			reported = ""
		} else if !IsTransient(err) && ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			log.Warn("cannot "+chore.Name, "error", err)
		}
		recent[runs%len(recent)] = time.Since(ranAt)
		if runs++; due {
			_ = wake.After(ctx, duePause) // the next wait fails too
		}
	}
}
