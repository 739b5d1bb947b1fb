// Package schedule decides when the leader refreshes each stream table.
package schedule

import (
	"context"
	_ "embed"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"freshet/engine/catalog"
	"freshet/engine/refresh"
)

//go:embed tables.sql
var tablesSQL string

const (
	// maxVisits leaves sessions of the leader's pool free for capture and upkeep.
	maxVisits      = catalog.LeaderSessions - 2
	upkeepInterval = 2 * time.Second
)

// Scheduler runs the refreshes of one database.
type Scheduler struct {
	refresher *refresh.Refresher
	log       *slog.Logger
	wake      chan struct{}

	mutex sync.Mutex
	// tables is keyed by the OID of the stream table.
	tables map[uint32]*timetable
	visits int
}

// New returns a scheduler that has not started.
func New(refresher *refresh.Refresher, log *slog.Logger) *Scheduler {
	return &Scheduler{refresher: refresher, log: log, wake: make(chan struct{}, 1), tables: map[uint32]*timetable{}}
}

// NoteRead has a table refreshed early for a while, so that its readers find little pending.
func (s *Scheduler) NoteRead(relation uint32) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if table := s.tables[relation]; table != nil {
		now := time.Now()
		if table.readUntil.Before(now.Add(readSpell / 2)) {
			s.wakeUp()
		}
		table.readUntil = now.Add(readSpell)
	}
}

func (s *Scheduler) wakeUp() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Run refreshes until ctx is done, the leader is deposed or its claim is lost.
func (s *Scheduler) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for {
			if err := s.reload(ctx); err != nil {
				return err
			}
			if err := s.refresher.Leader.AwaitChange(ctx); err != nil {
				return err
			}
		}
	})
	group.Go(func() error { return s.keepUp(ctx) })
	for ctx.Err() == nil {
		select {
		case <-time.After(s.dispatch(ctx, group)):
		case <-s.wake:
		case <-ctx.Done():
		}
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
	s.wakeUp()
	return nil
}

// dispatch starts the visits that are due, longest overdue first, and returns the time until the next.
func (s *Scheduler) dispatch(ctx context.Context, group *errgroup.Group) time.Duration {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for s.visits < maxVisits {
		idle := slices.DeleteFunc(slices.Collect(maps.Values(s.tables)), func(t *timetable) bool { return t.busy })
		if len(idle) == 0 {
			break
		}
		table := slices.MinFunc(idle, func(a, b *timetable) int {
			first, _ := a.next()
			second, _ := b.next()
			return first.Compare(second)
		})
		at, threshold := table.next()
		if wait := time.Until(at); wait > 0 {
			return wait
		}
		table.busy = true
		s.visits++
		target := table.definition
		group.Go(func() error { return s.visit(ctx, table, target, threshold) })
	}
	return lookInterval
}

func (s *Scheduler) visit(ctx context.Context, table *timetable, target definition, threshold int) error {
	started := time.Now()
	err := s.refresher.Tend(ctx, target.ID, threshold)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if ctx.Err() != nil || catalog.IsDeposed(err) {
		return err
	}
	if err != nil && table.retry == 0 && !catalog.IsContention(err) {
		s.log.Warn("refresh failed", "stream_table", target.Name, "error", err)
	}
	table.visited(started, threshold, err != nil)
	s.visits--
	s.wakeUp()
	return nil
}

func (s *Scheduler) keepUp(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(upkeepInterval):
		}
		for _, chore := range []func(context.Context) error{s.refresher.Sweep, s.refresher.Vacuum, s.reload} {
			if err := chore(ctx); catalog.IsDeposed(err) {
				return err
			} else if err != nil && !catalog.IsContention(err) && ctx.Err() == nil {
				s.log.Warn("upkeep failed", "error", err)
			}
		}
	}
}
