// Package realtime holds what makes a read of a stream table exact: the union that the read becomes, the
// fence that waits for capture, and the rules for staleness and fallback.
package realtime

import (
	"embed"
	"fmt"
	"strings"

	"freshet/rewrite/syntax"
)

// SQL holds the functions that a read calls in Postgres.
//
//go:embed sql
var SQL embed.FS

// RowsAlias names the union in a read.
const RowsAlias = "freshet_rows"

// Table is a stream table as one session sees it.
type Table struct {
	OID uint32
	// Qualified is the table's name with its schema, quoted.
	Qualified string
	// TypeShadowed is set when the table's bare name, read as a type, means another type.
	TypeShadowed bool
	// Large is set if a scan of it takes long enough to be worth a longer statement.
	Large bool
	// Columns are quoted.
	Columns []string
	// Sliceable are the bare names of those for which a read of one value may cost less.
	Sliceable []string
}

// Read is one statement's use of a stream table.
type Read struct {
	Table *Table
	// Name is the table's name as the client wrote it, so that Postgres resolves it afresh for each execution.
	Name string
	// Number tells the statement's stream tables apart.
	Number int
	// SliceColumn is set if the statement needs only the rows in which it equals SliceValue, a constant or a parameter.
	SliceColumn, SliceValue string
}

// Pending returns the common table expression that fetches the pending changes. It belongs at the top of
// the statement: a subquery that holds it cannot be merged into the plan around it.
func (r Read) Pending() string {
	rowType := r.Name
	if r.Table.TypeShadowed {
		rowType = r.Table.Qualified
	}
	slice := ""
	if value := r.SliceValue; r.SliceColumn != "" {
		if strings.TrimRight(value, "0123456789") == "$" {
			// This first use gives a parameter the type that the client's own comparison would.
			value = fmt.Sprintf("CASE WHEN (NULL::%s).%s = %s THEN NULL ELSE %[3]s END", rowType, syntax.QuoteName(r.SliceColumn), value)
		}
		slice = fmt.Sprintf(", ARRAY[%s, (%s)::pg_catalog.text]", syntax.QuoteText(r.SliceColumn), value)
	}
	return fmt.Sprintf("freshet_pending_%d AS MATERIALIZED (SELECT * FROM freshet.pending(NULL::%s%s))", r.Number, rowType, slice)
}

// Rows returns the query for the stored rows with the pending changes applied. The filter stays outside
// the union and the added rows behind OFFSET 0, which leaves Postgres free to use the table's indexes.
func (r Read) Rows() string {
	hidden := fmt.Sprintf("FROM freshet_pending_%d WHERE hide IS NOT NULL", r.Number)
	shown := "ctid IS NULL OR ctid NOT IN (SELECT hide " + hidden + ")"
	if r.Table.Large && r.SliceColumn == "" {
		shown = fmt.Sprintf(sieve, hidden) + " OR " + shown
	}
	return fmt.Sprintf("SELECT %[1]s FROM (SELECT ctid, %[1]s FROM %[2]s"+
		" UNION ALL (SELECT NULL::pg_catalog.tid, (add).%[3]s FROM freshet_pending_%[4]d WHERE hide IS NULL OFFSET 0)) %[5]s WHERE %[6]s",
		strings.Join(r.Table.Columns, ", "), r.Name, strings.Join(r.Table.Columns, ", (add)."), r.Number, RowsAlias, shown)
}

// sieve passes most stored rows for half the cost of NOT IN: all if none is hidden, else those whose hash no hidden one has.
const sieve = "NOT EXISTS (SELECT %[1]s) OR pg_catalog.get_bit(" +
	"(SELECT pg_catalog.bit_or(pg_catalog.set_bit(0::bit(8192), pg_catalog.hashtid(hide) & 8191, 1)) %[1]s), pg_catalog.hashtid(ctid) & 8191) = 0"
