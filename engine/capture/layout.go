package capture

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// layout says which columns of a table go into its buffer.
type layout struct {
	Relation uint32
	Source   int32
	Attnums  []int16
	// Names are in the server's encoding, as in WAL.
	Names [][]byte
	Types []uint32

	// writersAwaited is set once no open transaction can predate this layout. Capture.setup guards it.
	writersAwaited bool
}

// layouts holds the sources captured from WAL, by the OID of their table. A map is never changed, only replaced.
type layouts map[uint32]*layout

func (l *layout) copyStatement() string {
	var columns strings.Builder
	for _, attnum := range l.Attnums {
		fmt.Fprintf(&columns, ", a%d", attnum)
	}
	return fmt.Sprintf("COPY freshet_private.s%d_buffer (xid, w%s) FROM STDIN", l.Source, &columns)
}

// loadLayouts reads the sources again. The caller holds c.setup.
func (c *Capture) loadLayouts(ctx context.Context) error {
	rows, _ := c.leader.Pool.Query(ctx, "SELECT * FROM freshet_private.wal_layouts()")
	loaded, err := pgx.CollectRows(rows, pgx.RowToAddrOfStructByPos[layout])
	if err != nil {
		return err
	}
	next := layouts{}
	for _, fresh := range loaded {
		next[fresh.Relation] = fresh
		if current := c.layouts.Load(); current != nil {
			if old := (*current)[fresh.Relation]; old != nil && old.Source == fresh.Source && slices.Equal(old.Attnums, fresh.Attnums) {
				next[fresh.Relation] = old
			}
		}
	}
	c.layouts.Store(&next)
	c.layoutsChanged.Send()
	return nil
}
