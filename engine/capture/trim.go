package capture

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet/engine/catalog"
	"freshet/engine/wake"
)

const trimInterval = 500 * time.Millisecond

// consumption is the frontiers of a source's consumers, as one snapshot saw them.
type consumption struct {
	Source int32
	// Frontiers is empty if nothing consumes the source.
	Frontiers []string
	// Loading is set while some consumer is being loaded, and so may come to need any row.
	Loading bool
	// SeenAt is that snapshot's xmax. Once no snapshot is older, every reader starts from these frontiers or later ones.
	SeenAt string
}

// keepTrimming deletes the changes that no reader can still need, and releases what nothing consumes.
func (c *Capture) keepTrimming(ctx context.Context) error {
	waiting := map[int32]consumption{}
	for {
		if err := wake.After(ctx, trimInterval); err != nil {
			return err
		}
		if err := c.trim(ctx, waiting); catalog.IsDeposed(err) {
			return err
		} else if err != nil && !catalog.IsTransient(err) && ctx.Err() == nil {
			c.log.Warn("cannot trim change buffers", "error", err)
		}
	}
}

func (c *Capture) trim(ctx context.Context, waiting map[int32]consumption) error {
	for source, earlier := range waiting {
		var trimmed bool
		err := c.leader.Call(ctx, &trimmed, "SELECT freshet_private.trim($1, $2::text[]::pg_snapshot[], $3::text::xid8)", source, earlier.Frontiers, earlier.SeenAt)
		if err != nil {
			return err
		}
		if trimmed {
			delete(waiting, source)
		}
	}
	rows, _ := c.leader.Pool.Query(ctx, "SELECT * FROM freshet_private.consumption()")
	current, err := pgx.CollectRows(rows, pgx.RowToStructByPos[consumption])
	if err != nil {
		return err
	}
	for _, source := range current {
		if _, queued := waiting[source.Source]; !queued && !source.Loading && len(source.Frontiers) > 0 {
			waiting[source.Source] = source
		}
	}
	return c.release(ctx)
}

func (c *Capture) release(ctx context.Context) error {
	var sources []int32
	if err := c.leader.Call(ctx, &sources, "SELECT freshet_private.sources_to_release()"); err != nil {
		return err
	}
	if len(sources) == 0 || !c.building.TryLock() {
		return nil
	}
	defer c.building.Unlock()
	c.setup.Lock()
	defer c.setup.Unlock()
	for _, source := range sources {
		err := c.leader.Call(ctx, nil, "SELECT freshet_private.release_source($1)", source)
		if err != nil && !catalog.IsTransient(err) {
			return err
		}
	}
	return c.loadLayouts(ctx)
}
