package capture

import (
	"context"

	"github.com/jackc/pgx/v5"

	"freshet/engine/catalog"
)

// consumption is the frontiers of a source's consumers, as one snapshot saw them.
type consumption struct {
	Source    int32
	Consumers []uint32
	// Frontiers is empty if nothing consumes the source.
	Frontiers []string
	// Loading is set while some consumer is being loaded, and so may come to need any row.
	Loading bool
	// SeenAt is that snapshot's xmax. Once no snapshot is older, every reader starts from these frontiers or later ones.
	SeenAt string
}

// trimmer deletes the changes that no reader can still need.
type trimmer struct {
	*Capture
	waiting map[int32]consumption
}

func (c *trimmer) trim(ctx context.Context) error {
	for source, earlier := range c.waiting {
		var trimmed bool
		err := c.leader.Call(ctx, catalog.Into(&trimmed), "SELECT freshet_private.trim($1, $2::text[]::pg_snapshot[], $3::text::xid8)", source, earlier.Frontiers, earlier.SeenAt)
		if err != nil {
			return err
		}
		if trimmed {
			delete(c.waiting, source)
		}
	}
	rows, _ := c.leader.Pool.Query(ctx, "SELECT * FROM freshet_private.backlogs()")
	current, err := pgx.CollectRows(rows, pgx.RowToStructByPos[consumption])
	if err != nil {
		return err
	}
	for _, source := range current {
		c.Backlogged(source.Consumers)
		if _, queued := c.waiting[source.Source]; !queued && !source.Loading && len(source.Frontiers) > 0 {
			c.waiting[source.Source] = source
		}
	}
	return nil
}
