package realtime

import (
	_ "embed"
	"strconv"
)

// ResolveSQL finds out whether its one parameter names a stream table.
//
//go:embed resolve.sql
var ResolveSQL string

// Resolved reads the text rows of ResolveSQL. The table is nil for any other relation. A name is unique
// if no other relation of the database has it, and then no change of search path can give it another meaning.
func Resolved(rows [][]string) (table *Table, unique bool) {
	if len(rows) == 0 {
		return nil, false
	}
	oid, _ := strconv.ParseUint(rows[0][0], 10, 32) // Postgres printed it
	table = &Table{OID: uint32(oid), Qualified: rows[0][1], TypeShadowed: rows[0][2] == "t", Large: rows[0][6] == "t"}
	for _, row := range rows {
		table.Columns = append(table.Columns, row[4])
		if row[5] != "" {
			table.Sliceable = append(table.Sliceable, row[5])
		}
	}
	return table, rows[0][3] == "t"
}
