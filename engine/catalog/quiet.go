package catalog

import (
	"context"
	"time"
)

// sighting is a snapshot, and when the leader first saw it.
type sighting struct {
	snapshot string
	at       time.Time
}

// LastWrite returns when a chore last noticed that some transaction on the server had written.
func (l *Leader) LastWrite() time.Time { return l.lastWrite.Load().at }

func (l *Leader) lookForWrites(ctx context.Context) time.Time {
	var snapshot string
	if err := l.Pool.QueryRow(ctx, "SELECT pg_current_snapshot()::text").Scan(&snapshot); err != nil || snapshot != l.lastWrite.Load().snapshot {
		l.lastWrite.Store(&sighting{snapshot, time.Now()})
	}
	return l.LastWrite()
}
