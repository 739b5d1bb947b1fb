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
