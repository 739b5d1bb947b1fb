package capture

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"freshet/engine/catalog"
	"freshet/engine/wake"
)

var retries = wake.Backoff{First: 10 * time.Millisecond, Last: time.Second}

// reportAfter is how long the stream may keep failing before builds that wait for it fail too.
const reportAfter = 3 * time.Second

// textSettings pin how values are printed by the stream and read by COPY. SQL_ASCII converts nothing.
var textSettings = map[string]string{
	"client_encoding": "SQL_ASCII", "DateStyle": "ISO", "IntervalStyle": "postgres", "TimeZone": "UTC",
	"extra_float_digits": "3", "bytea_output": "hex", "lc_monetary": "C", "xmloption": "content", "array_nulls": "on",
}

// keepStreaming holds a slot and streams from it whenever some source is captured from WAL.
func (c *Capture) keepStreaming(ctx context.Context) error {
	markersUntil := unstorable{}
	retry, failingSince := retries.First, time.Now()
	for {
		err := c.streamWhileNeeded(ctx, markersUntil)
		if ctx.Err() != nil || catalog.IsDeposed(err) {
			return err
		}
		if state := c.state.Load(); err == nil || state != nil && *state == nil {
			c.state.Store(nil)
			retry, failingSince = retries.First, time.Now()
		}
		if err == nil {
			continue
		}
		// The message of a data error quotes a row value, which must stay out of the log.
		if failure, ok := errors.AsType[*pgconn.PgError](err); ok && isDataError(err) {
			err = errors.New("a buffer refused a row with SQLSTATE " + failure.Code)
		}
		if !catalog.IsTransient(err) || retry == retries.Last {
			c.log.Warn("WAL capture stopped and will resume", "error", err)
		}
		if time.Since(failingSince) > reportAfter {
			c.state.Store(&err)
		}
		if err := wake.After(ctx, retry); err != nil {
			return err
		}
		retry = retries.Next(retry)
	}
}

func isDataError(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (strings.HasPrefix(failure.Code, "22") || strings.HasPrefix(failure.Code, "23"))
}

// streamWhileNeeded returns nil when the need for a slot has come or gone.
func (c *Capture) streamWhileNeeded(ctx context.Context, markersUntil unstorable) error {
	if err := c.reloadLayouts(ctx); err != nil {
		return err
	}
	if len(*c.layouts.Load()) == 0 {
		if err := c.leader.Call(ctx, nil, "SELECT freshet_private.drop_slot() FROM pg_replication_slots WHERE slot_name = freshet_private.slot_name()"); err != nil {
			return err
		}
		return c.awaitLayouts(ctx, true)
	}

	errUnneeded := errors.New("no source is captured from WAL")
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.stream(ctx, markersUntil) })
	group.Go(func() error { return c.flushForReaders(ctx) })
	group.Go(func() error {
		if err := c.awaitLayouts(ctx, false); err != nil {
			return err
		}
		return errUnneeded
	})
	if err := group.Wait(); !errors.Is(err, errUnneeded) {
		return err
	}
	return nil
}

func (c *Capture) awaitLayouts(ctx context.Context, some bool) error {
	for (len(*c.layouts.Load()) > 0) != some {
		if err := c.layoutsChanged.Await(ctx); err != nil {
			return err
		}
	}
	return nil
}

// resume returns the slot and where to stream from. If the slot cannot continue the buffers without
// a gap, it makes a new one and has the stream tables rebuilt.
func (c *Capture) resume(ctx context.Context) (slot string, position pglogrepl.LSN, err error) {
	if err := c.leader.Call(ctx, catalog.Into(&slot), "SELECT freshet_private.slot_name()"); err != nil {
		return "", 0, err
	}
	var stored *string
	if err := c.leader.Call(ctx, catalog.Into(&stored), "SELECT freshet_private.resume_position()::text FROM freshet_private.evict_slot_holder()"); err != nil {
		return "", 0, err
	}
	if stored == nil {
		if err := c.leader.Call(ctx, nil, "SELECT freshet_private.drop_slot()"); err != nil {
			return "", 0, err
		}
		// This waits for open transactions, so it cannot be part of one that holds our term.
		err := c.leader.Pool.QueryRow(ctx, "SELECT freshet_private.create_slot()::text").Scan(&stored)
		if err != nil {
			return "", 0, err
		}
		if err := c.leader.Call(ctx, nil, "SELECT freshet_private.record_gap($1::text::pg_lsn)", *stored); err != nil {
			return "", 0, err
		}
	}
	position, err = pglogrepl.ParseLSN(*stored)
	return slot, position, err
}

// ShortenReplay brings the slot's restart point up to now. The next stream has to decode again from there,
// and by itself Postgres moves it only every 15 seconds.
func (c *Capture) ShortenReplay(ctx context.Context) error {
	c.hurried.Store(true)
	defer c.hurried.Store(false)
	var goal string
	err := c.leader.Pool.QueryRow(ctx, "SELECT (pg_current_wal_lsn() - $1::int)::text", storeEveryBytes).Scan(&goal)
	for behind := true; err == nil && behind; {
		if err = c.leader.Pool.QueryRow(ctx, "SELECT freshet_private.offer_restart_point($1::text::pg_lsn)", goal).Scan(&behind); err == nil && behind {
			err = wake.After(ctx, lazyDelay)
		}
	}
	return err
}

// connect opens a session that is closed when ctx is done, so that its reads need no context of their own.
func (c *Capture) connect(ctx context.Context, settings map[string]string) (*pgconn.PgConn, error) {
	config := &c.leader.Pool.Config().ConnConfig.Config
	maps.Copy(config.RuntimeParams, textSettings)
	maps.Copy(config.RuntimeParams, settings)
	config.RuntimeParams["lock_timeout"] = "0" // these sessions lock nothing of the application's
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Conn().Close() })
	}
	return conn, err
}
