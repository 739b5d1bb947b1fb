package capture

import (
	"context"
	"time"

	"freshet/engine/wake"
)

const (
	eagerFlushPoll = 100 * time.Microsecond
	lazyFlushPoll  = 50 * time.Millisecond
	// After so many readers in a row that needed no flush, we stop hurrying for them.
	maxNeedless = 8
	// flushingReaders is the first version in which a reader can flush its own fence message.
	flushingReaders = 170000
)

// flushForReaders flushes WAL for readers at the fence. It looks often after word of a reader, and ever less often.
func (c *Capture) flushForReaders(ctx context.Context) error {
	var version int
	if err := c.leader.Pool.QueryRow(ctx, "SELECT current_setting('server_version_num')::int").Scan(&version); err != nil || version >= flushingReaders {
		return err
	}
	conn, err := c.connect(ctx, nil)
	if err != nil {
		return err
	}
	if _, err := conn.Prepare(ctx, "flush", "SELECT freshet_private.flush_for_readers()", nil); err != nil {
		return err
	}
	needless := 0
	for pause := lazyFlushPoll; ; pause = min(pause+pause/4, lazyFlushPoll) {
		// Timers are too coarse for less than a millisecond, and the round trip is pause enough.
		if due, err := c.flushDue.Within(ctx, pause.Truncate(time.Millisecond)); err != nil {
			return err
		} else if due && needless < maxNeedless {
			pause, needless = eagerFlushPoll, needless+1
		} else if due {
			pause = time.Millisecond
			_ = wake.After(ctx, pause) // the session closes too
		}
		result := conn.ExecPrepared(context.Background(), "flush", nil, nil, nil).Read()
		if result.Err != nil {
			return result.Err
		}
		if string(result.Rows[0][0]) == "t" {
			pause, needless = time.Millisecond, 0
		}
	}
}
