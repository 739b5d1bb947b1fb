package schedule

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"freshet/engine/catalog"
	"freshet/engine/pipeline"
	"freshet/engine/wake"
)

const (
	// maxRuns is how many pipelines run at once.
	maxRuns = 2
	// writerPoll is how often a pipeline that waits for open transactions looks again.
	writerPoll = 100 * time.Millisecond
)

var pipelineRetries = wake.Backoff{First: 100 * time.Millisecond, Last: time.Minute}

// pipelines keeps a goroutine for each scheduled pipeline of a database.
type pipelines struct {
	leader  *catalog.Leader
	log     *slog.Logger
	changed wake.Signal
	slots   *semaphore.Weighted
}

type scheduledPipeline struct {
	ID   int32
	Name string
	cadence
	LastRun time.Time
}

func newPipelines(leader *catalog.Leader, log *slog.Logger) *pipelines {
	return &pipelines{leader, log, wake.NewSignal(), semaphore.NewWeighted(maxRuns)}
}

func (p *pipelines) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		running := map[int32]context.CancelFunc{}
		for {
			rows, _ := p.leader.Pool.Query(ctx, "SELECT * FROM freshet_private.scheduled_pipelines()")
			scheduled, err := pgx.CollectRows(rows, pgx.RowToStructByPos[scheduledPipeline])
			if err != nil {
				return err
			}
			gone := running
			running = map[int32]context.CancelFunc{}
			for _, next := range scheduled {
				if running[next.ID] = gone[next.ID]; running[next.ID] == nil {
					kept, stop := context.WithCancel(ctx)
					running[next.ID] = stop
					group.Go(func() error { return p.keep(kept, next) })
				}
				delete(gone, next.ID)
			}
			for _, stop := range gone {
				stop()
			}
			if err := p.changed.Await(ctx); err != nil {
				return err
			}
		}
	})
	return group.Wait()
}

// keep runs one pipeline on its schedule. It returns an error only if the leader is deposed.
func (p *pipelines) keep(ctx context.Context, job scheduledPipeline) error {
	var retry time.Duration
	for due := job.after(job.LastRun); !due.IsZero() && wake.After(ctx, time.Until(due)) == nil && p.slots.Acquire(ctx, 1) == nil; {
		started := time.Now()
		outcome, err := pipeline.Step(ctx, p.leader, job.ID)
		p.slots.Release(1)
		switch {
		case catalog.IsDeposed(err):
			return err
		case err != nil:
			if retry == 0 && !catalog.IsTransient(err) && ctx.Err() == nil {
				p.log.Warn("pipeline failed", "pipeline", job.Name, "error", err)
			}
			retry = pipelineRetries.Next(retry)
			due = time.Now().Add(retry)
			continue
		case outcome == pipeline.Waiting:
			due = time.Now().Add(writerPoll)
		case outcome == pipeline.Done:
			due = job.after(started)
		}
		retry = 0
	}
	return nil
}
