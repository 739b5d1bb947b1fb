package schedule

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheNextVisit(t *testing.T) {
	now := time.Date(2027, 1, 1, 18, 29, 59, 500_000_000, time.UTC)
	hourly := definition{cadence: cadence{Schedule: "1h", Interval: new(time.Hour)}, RealTime: true}
	for name, c := range map[string]struct {
		definition
		read, dormant bool
		retry         time.Duration
		wait          time.Duration
		threshold     int
	}{
		"an interval that is due":         {definition: definition{cadence: cadence{Interval: new(100 * time.Millisecond)}}, wait: 100 * time.Millisecond, threshold: 1},
		"cron, in the creator's timezone": {definition: definition{cadence: cadence{Schedule: "@daily", TimeZone: "Asia/Kolkata"}}, wait: 500 * time.Millisecond, threshold: 1},
		"a look for a backlog":            {definition: hourly, wait: lookInterval, threshold: backlog},
		"a table that is being read":      {definition: hourly, read: true, wait: readInterval, threshold: 1},
		"dormant among many":              {definition: definition{cadence: cadence{Interval: new(time.Second)}}, dormant: true, wait: 1000 * lookShare, threshold: 1},
		"dormant, and being read":         {definition: hourly, dormant: true, read: true, wait: readInterval, threshold: 1},
		"a failing table":                 {definition: hourly, retry: refreshRetries.Last, wait: refreshRetries.Last, threshold: 1},
		"manual, even while it is read":   {definition: definition{cadence: cadence{Schedule: "manual"}, RealTime: true}, read: true, wait: lookInterval},
	} {
		c.Loaded, c.Refreshed = true, now
		table := timetable{lastVisit: now, retry: c.retry}
		if table.redefine(c.definition); c.read {
			table.readUntil = now.Add(readSpell)
		}
		table.dormant = c.dormant
		at, threshold := table.next(1000)
		require.Equal(t, c.wait, at.Sub(now), name)
		require.Equal(t, c.threshold, threshold, name)
	}
}

func TestOnlyALookThatCanFindNothingIsPassedOver(t *testing.T) {
	looked := time.Now().Add(-time.Minute)
	passes := func(schedule cadence, idle bool, lastWrite time.Time) bool {
		table := &timetable{definition: definition{cadence: schedule, RealTime: true, Loaded: true}}
		table.visited(looked, 1, idle, false)
		at, _ := table.next(1)
		return table.passOver(at, lastWrite, 1)
	}
	eachSecond, before := cadence{Schedule: "1s", Interval: new(time.Second)}, looked.Add(-time.Second)
	require.True(t, passes(eachSecond, true, before))
	require.False(t, passes(eachSecond, true, looked.Add(time.Second)), "something has been written")
	require.False(t, passes(eachSecond, false, before), "the last visit found work")
	require.False(t, passes(cadence{Schedule: "* * * * *", TimeZone: "UTC"}, true, before), "its cron line is due")
}
