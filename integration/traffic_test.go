package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"
)

// traffic is a set of clients that connect again whenever they lose their session.
type traffic struct {
	clients       *errgroup.Group
	ctx           context.Context
	cancel        context.CancelFunc
	reads, writes atomic.Int64
}

func newTraffic(t testing.TB) *traffic {
	ctx, cancel := context.WithCancel(context.Background())
	clients, ctx := errgroup.WithContext(ctx)
	tr := &traffic{clients: clients, ctx: ctx, cancel: cancel}
	t.Cleanup(func() { _ = tr.stop() })
	return tr
}

func (tr *traffic) failed() bool { return tr.ctx.Err() != nil }

func (tr *traffic) stop() error {
	tr.cancel()
	return tr.clients.Wait()
}

// keep repeats a step. Its only excuse for an error is that the session has ended.
func (tr *traffic) keep(url string, pause time.Duration, step func(*client) error) {
	tr.clients.Go(func() error {
		for ; tr.ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			conn, err := pgx.Connect(tr.ctx, url)
			if err != nil {
				continue
			}
			for ; err == nil && tr.ctx.Err() == nil; time.Sleep(pause) {
				err = step(&client{conn: conn})
			}
			if lost := conn.IsClosed(); conn.Close(context.Background()) == nil && err != nil && !lost && !isShutdown(err) {
				return err
			}
		}
		return nil
	})
}

func isShutdown(err error) bool { return hasCode(err, "57P01", "57P02") }

func hasCode(err error, codes ...string) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, failure.Code)
}

// excusing returns nil for an error with one of some codes.
func excusing(err error, codes ...string) error {
	if hasCode(err, codes...) {
		return nil
	}
	return err
}

func (tr *traffic) write(shop *shop, url string, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 1))
	tr.keep(url, 8*time.Millisecond, func(writer *client) error {
		if random.IntN(20) == 0 {
			return writer.try(fmt.Sprint("SET synchronous_commit = ", random.IntN(2) == 0))
		}
		err := shop.transact(writer, random, true)
		if err == nil {
			tr.writes.Add(1)
		}
		return err
	})
}

// read runs the oracle in turns with the default fallback, under which it must succeed, and with none.
func (tr *traffic) read(url string, fast *atomic.Int64) {
	strict := false
	tr.keep(url, 10*time.Millisecond, func(reader *client) error {
		strict = !strict
		err := reader.try("SET freshet.max_wait = '300ms'; SET freshet.on_fallback = " + map[bool]string{true: "'error'", false: "'recompute'"}[strict])
		if err != nil {
			return err
		}
		results, err := reader.run(oracle("totals", totalsQuery))
		switch {
		case strict && hasCode(err, "55000"):
			return nil
		case err != nil:
			return err
		case string(results[0].Rows[0][0]) != "0":
			return fmt.Errorf("a read differs from its query in %s rows", results[0].Rows[0][0])
		case strict:
			fast.Add(1)
		}
		tr.reads.Add(1)
		return nil
	})
}
