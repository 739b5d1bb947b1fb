package schedule

import (
	"time"

	"github.com/robfig/cron/v3"

	"freshet/engine/wake"
)

const (
	// lookInterval is how often each table is checked for changed definitions and for a backlog.
	lookInterval = time.Second
	// backlog is the number of pending changes at which a real-time table is refreshed ahead of its schedule.
	backlog = 2000
	// A table counts as being read for readSpell after a read. It is then refreshed every readInterval,
	// but so that refreshing takes no more than one part in restFactor+1 of the time.
	readSpell    = time.Second
	readInterval = 10 * time.Millisecond
	restFactor   = 2
	// useSpell is how long after that its refreshes still favour readers.
	useSpell = 5 * time.Minute
	// lookShare is what each dormant table adds to the time between two looks at one, so that many cost no more than a few.
	lookShare = 250 * time.Millisecond
)

var refreshRetries = wake.Backoff{First: 100 * time.Millisecond, Last: 5 * time.Second}

// cadence is a schedule as the catalog gives it.
type cadence struct {
	Schedule string
	// Interval is nil for cron lines and 'manual'.
	Interval *time.Duration
	TimeZone string
}

func (c cadence) equal(other cadence) bool {
	return c.Schedule == other.Schedule && (c.Interval == nil) == (other.Interval == nil) && (c.Interval == nil || *c.Interval == *other.Interval)
}

// after returns the first scheduled time after another, or the zero time.
func (c cadence) after(last time.Time) time.Time {
	if c.Interval != nil {
		return last.Add(*c.Interval)
	}
	line, err := cron.ParseStandard(c.Schedule)
	if err != nil {
		return time.Time{} // 'manual'
	}
	zone, err := time.LoadLocation(c.TimeZone)
	if err != nil {
		zone = time.UTC // a POSIX-style offset
	}
	return line.Next(last.In(zone))
}

// definition is what the catalog says of a stream table.
type definition struct {
	ID       int32
	Relation uint32
	Name     string
	cadence
	RealTime, Loaded bool
	// Restless is set if it can need a refresh while its buffers are empty.
	Restless  bool
	Refreshed time.Time
}

// timetable decides when to visit one stream table.
type timetable struct {
	definition
	busy bool
	// due is the next scheduled refresh; the zero time means never.
	due             time.Time
	lastVisit       time.Time
	lastTook, retry time.Duration
	readUntil       time.Time
	// dormant is set from a visit that found nothing to do until word of a change or a read.
	dormant bool
	// lookedAt is the start of the last visit that was not passed over.
	lookedAt time.Time
}

func (t *timetable) redefine(fresh definition) {
	changed := !t.equal(fresh.cadence)
	if !fresh.Loaded && t.retry == 0 {
		t.lastVisit, t.dormant = time.Time{}, false
	}
	if t.definition = fresh; changed {
		t.due, t.dormant = t.after(fresh.Refreshed), false
	}
}

// next returns when to visit one of so many tables, and how many pending changes then call for a refresh; zero means none do.
func (t *timetable) next(tables int) (at time.Time, threshold int) {
	automatic := t.Schedule != "manual"
	if t.retry > 0 {
		if automatic {
			threshold = 1
		}
		return t.lastVisit.Add(t.retry), threshold
	}
	at = t.lastVisit.Add(lookInterval)
	due := t.due
	if t.dormant {
		at = t.dormantUntil(tables)
		if t.Interval != nil && *t.Interval >= lookInterval && due.Before(at) {
			due = at
		}
	}
	if t.RealTime && automatic {
		threshold = backlog
		if early := t.lastVisit.Add(max(readInterval, restFactor*t.lastTook)); early.Before(t.readUntil) && early.Before(at) {
			at, threshold = early, 1
		}
	}
	if !due.IsZero() && !due.After(at) {
		return due, 1
	}
	return at, threshold
}

func (t *timetable) dormantUntil(tables int) time.Time {
	return t.lastVisit.Add(max(lookInterval, time.Duration(tables)*lookShare))
}

// passOver counts a look at a dormant table as made, if nothing has been written since the last.
func (t *timetable) passOver(at, lastWrite time.Time, tables int) bool {
	if !t.dormant || at.Before(t.dormantUntil(tables)) || !t.lookedAt.After(lastWrite) {
		return false
	}
	t.lastVisit = time.Now()
	return true
}

func (t *timetable) visited(started time.Time, threshold int, idle, failed bool) {
	t.busy, t.lastVisit, t.dormant = false, time.Now(), idle && !t.Restless
	t.lookedAt, t.lastTook = started, t.lastVisit.Sub(started)
	if failed {
		t.retry = refreshRetries.Next(t.retry)
		return
	}
	if t.retry = 0; threshold == 1 {
		t.due = t.after(started)
	}
}
