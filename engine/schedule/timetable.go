package schedule

import (
	"time"

	"github.com/robfig/cron/v3"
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
	firstRetry   = 100 * time.Millisecond
	lastRetry    = 5 * time.Second
)

// definition is what the catalog says of a stream table.
type definition struct {
	ID       int32
	Relation uint32
	Name     string
	Schedule string
	// Interval is nil for cron lines and 'manual'.
	Interval  *time.Duration
	TimeZone  string
	RealTime  bool
	Loaded    bool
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
}

func (t *timetable) redefine(fresh definition) {
	changed := t.Schedule != fresh.Schedule || (t.Interval == nil) != (fresh.Interval == nil) || t.Interval != nil && *t.Interval != *fresh.Interval
	if !fresh.Loaded && t.retry == 0 {
		t.lastVisit = time.Time{}
	}
	if t.definition = fresh; changed {
		t.due = t.after(fresh.Refreshed)
	}
}

// after returns the first scheduled refresh after a time.
func (t *timetable) after(last time.Time) time.Time {
	if t.Interval != nil {
		return last.Add(*t.Interval)
	}
	line, err := cron.ParseStandard(t.Schedule)
	if err != nil {
		return time.Time{} // 'manual'
	}
	zone, err := time.LoadLocation(t.TimeZone)
	if err != nil {
		zone = time.UTC // a POSIX-style offset
	}
	return line.Next(last.In(zone))
}

// next returns when to visit, and how many pending changes then call for a refresh; zero means none do.
func (t *timetable) next() (at time.Time, threshold int) {
	automatic := t.Schedule != "manual"
	if t.retry > 0 {
		if automatic {
			threshold = 1
		}
		return t.lastVisit.Add(t.retry), threshold
	}
	at = t.lastVisit.Add(lookInterval)
	if t.RealTime && automatic {
		threshold = backlog
		if early := t.lastVisit.Add(max(readInterval, restFactor*t.lastTook)); early.Before(t.readUntil) && early.Before(at) {
			at, threshold = early, 1
		}
	}
	if !t.due.IsZero() && !t.due.After(at) {
		return t.due, 1
	}
	return at, threshold
}

func (t *timetable) visited(started time.Time, threshold int, failed bool) {
	t.busy, t.lastVisit = false, time.Now()
	t.lastTook = t.lastVisit.Sub(started)
	if failed {
		t.retry = min(max(2*t.retry, firstRetry), lastRetry)
		return
	}
	if t.retry = 0; threshold == 1 {
		t.due = t.after(started)
	}
}
