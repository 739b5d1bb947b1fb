// Package schedule decides when the leader refreshes each stream table and runs each pipeline.
package schedule

import (
	"context"
	_ "embed"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"freshet/engine/catalog"
	"freshet/engine/refresh"
	"freshet/engine/wake"
)

//go:embed tables.sql
var tablesSQL string

const (
	// maxVisits leaves sessions of the leader's pool free for capture and upkeep.
	maxVisits      = catalog.LeaderSessions - maxRuns - 2
	upkeepInterval = 2 * time.Second
)

// Scheduler runs the refreshes of one database.
type Scheduler struct {
	refresher *refresh.Refresher
	log       *slog.Logger
	changed   wake.Signal
	pipelines *pipelines

	mutex sync.Mutex
	// tables is keyed by the OID of the stream table.
	tables map[uint32]*timetable
	visits int
}

// New returns a scheduler that has not started.
func New(refresher *refresh.Refresher, log *slog.Logger) *Scheduler {
	return &Scheduler{refresher: refresher, log: log, changed: wake.NewSignal(), pipelines: newPipelines(refresher.Leader, log)}
}

// NoteRead has a table refreshed early for a while, so that its readers find little pending.
func (s *Scheduler) NoteRead(relation uint32) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if table := s.tables[relation]; table != nil {
		now := time.Now()
		if table.readUntil.Before(now.Add(readSpell / 2)) {
			s.changed.Send()
		}
		table.readUntil = now.Add(readSpell)
	}
}

// NoteChanges says that some tables have changes in their buffers.
func (s *Scheduler) NoteChanges(relations []uint32) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, relation := range relations {
		if table := s.tables[relation]; table != nil && table.dormant {
			table.dormant = false
			s.changed.Send()
		}
	}
}

// Run refreshes until ctx is done or the leader is deposed.
func (s *Scheduler) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for {
			if err := s.reload(ctx); err != nil {
				return err
			}
			if err := s.refresher.Leader.Changed.Await(ctx); err != nil {
				return err
			}
			s.pipelines.changed.Send()
		}
	})
	group.Go(func() error { return s.pipelines.run(ctx) })
	for _, chore := range []catalog.Chore{
		{Name: "vacuum", Run: s.refresher.Vacuum, Interval: upkeepInterval},
		{Name: "tidy up", Run: s.tidy, Interval: upkeepInterval, Rest: catalog.LongRest},
	} {
		group.Go(func() error { return s.refresher.Leader.Repeat(ctx, s.log, chore) })
	}
	for ctx.Err() == nil {
		_, _ = s.changed.Within(ctx, s.dispatch(ctx, group))
	}
	return group.Wait()
}

func (s *Scheduler) reload(ctx context.Context) error {
	rows, _ := s.refresher.Leader.Pool.Query(ctx, tablesSQL)
	definitions, err := pgx.CollectRows(rows, pgx.RowToStructByPos[definition])
	if err != nil {
		return err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	known := s.tables
	s.tables = map[uint32]*timetable{}
	for _, fresh := range definitions {
		table := known[fresh.Relation]
		if table == nil || table.ID != fresh.ID {
			table = &timetable{}
		}
		table.redefine(fresh)
		s.tables[fresh.Relation] = table
	}
	s.changed.Send()
	return nil
}

// dispatch starts the visits that are due, longest overdue first, and returns the time until the next.
func (s *Scheduler) dispatch(ctx context.Context, group *errgroup.Group) time.Duration {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for s.visits < maxVisits {
		var table *timetable
		at, threshold := time.Now().Add(lookInterval), 0
		for _, other := range s.tables {
			if otherAt, otherThreshold := other.next(len(s.tables)); !other.busy && otherAt.Before(at) {
				table, at, threshold = other, otherAt, otherThreshold
			}
		}
		if wait := time.Until(at); wait > 0 || table == nil {
			return wait
		} else if table.passOver(at, s.refresher.Leader.LastWrite(), len(s.tables)) {
			continue
		}
		table.busy = true
		s.visits++
		target, inUse := table.definition, time.Since(table.readUntil) < useSpell
		group.Go(func() error { return s.visit(ctx, table, target, threshold, inUse) })
	}
	return lookInterval
}

func (s *Scheduler) visit(ctx context.Context, table *timetable, target definition, threshold int, inUse bool) error {
	started := time.Now()
	idle, err := s.refresher.Tend(ctx, target.ID, threshold, inUse)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if ctx.Err() != nil || catalog.IsDeposed(err) {
		return err
	}
	if err != nil && table.retry == 0 && !catalog.IsTransient(err) {
		s.log.Warn("refresh failed", "stream_table", target.Name, "error", err)
	}
	table.visited(started, threshold, idle, err != nil)
	s.visits--
	s.changed.Send()
	return nil
}

func (s *Scheduler) tidy(ctx context.Context) error {
	return errors.Join(s.refresher.Sweep(ctx), s.shedBacklogs(ctx), s.refresher.TrimHistory(ctx), s.reload(ctx))
}

func (s *Scheduler) shedBacklogs(ctx context.Context) error {
	shed, err := s.refresher.ShedBacklogs(ctx)
	for _, name := range shed {
		s.log.Warn("a stream table gave up its pending changes, and will recompute at its next refresh", "stream_table", name)
	}
	return err
}
