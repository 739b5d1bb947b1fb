package capture

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
)

// layout says how the rows of one table go into one source's buffer.
type layout struct {
	Relation       uint32
	Source, Member int32
	// Child is set unless the table is the source itself. Commits before Since are then none of its changes.
	Child   bool
	Since   pglogrepl.LSN
	Attnums []int16
	// Names are in the server's encoding, as in WAL.
	Names [][]byte
	Types []uint32
	// MarkerTimes are the values that markers have in TimeColumn, if they have any.
	TimeColumn  int16
	MarkerTimes []string
}

// layouts holds what is captured from WAL, by the OID of the table. A map is never changed, only replaced.
type layouts map[uint32][]*layout

func (l *layout) copyStatement() string {
	var columns strings.Builder
	if l.Child {
		columns.WriteString(", origin")
	}
	for _, attnum := range l.Attnums {
		fmt.Fprintf(&columns, ", a%d", attnum)
	}
	return fmt.Sprintf("COPY freshet_private.s%d_buffer (xid, w%s) FROM STDIN", l.Source, &columns)
}

func (c *Capture) reloadLayouts(ctx context.Context) error {
	c.setup.Lock()
	defer c.setup.Unlock()
	return c.loadLayouts(ctx)
}

// loadLayouts reads the sources again. The caller holds c.setup.
func (c *Capture) loadLayouts(ctx context.Context) error {
	rows, _ := c.leader.Pool.Query(ctx, "SELECT * FROM freshet_private.wal_layouts()")
	loaded, err := pgx.CollectRows(rows, pgx.RowToAddrOfStructByPos[layout])
	if err != nil {
		return err
	}
	next, current := layouts{}, c.layouts.Load()
	for _, fresh := range loaded {
		if current != nil {
			for _, old := range (*current)[fresh.Relation] {
				if old.Member == fresh.Member && slices.Equal(old.Attnums, fresh.Attnums) {
					fresh = old
				}
			}
		}
		next[fresh.Relation] = append(next[fresh.Relation], fresh)
	}
	c.layouts.Store(&next)
	c.layoutsChanged.Send()
	return nil
}
