package delta

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// setOperation compiles UNION, INTERSECT or EXCEPT, and returns the columns that it has by position.
func (c *compiler) setOperation(query *pg.SelectStmt, wanted []string) (*relation, []string) {
	appends := query.Op == pg.SetOperation_SETOP_UNION && query.All
	fresh := func() []string {
		return mapped(wanted, func(name string) string {
			if name == "" && appends && !hasLimit(query) {
				return ""
			}
			return c.newName("c")
		})
	}
	positions := fresh()
	columns := nonEmpty(positions)
	left, right := c.compileBlock(query.Larg, fresh()), c.compileBlock(query.Rarg, fresh())
	if query.Op == pg.SetOperation_SETOP_UNION {
		rows := c.unionAll(columns, left, right)
		if !appends {
			rows = c.folded(rows, columns, nil)
		}
		return rows, positions
	}

	// Each distinct row is counted on both sides, and comes out as often as the counts say.
	tag := func(side *relation, first, second string) *relation {
		return c.project(side, nil, append(passThrough(side.columns),
			output{c.newName("c"), parseExpression(first)}, output{c.newName("c"), parseExpression(second)}))
	}
	inLeft, inRight, leftCount, rightCount := c.newName("c"), c.newName("c"), c.newName("c"), c.newName("c")
	counted := c.folded(c.unionAll(append(slices.Clone(columns), inLeft, inRight), tag(left, "true", "NULL::boolean"), tag(right, "NULL::boolean", "true")),
		columns, []foldedCall{{leftCount, "count", inLeft}, {rightCount, "count", inRight}})
	copies := "least(%s, %s)"
	if query.Op == pg.SetOperation_SETOP_EXCEPT {
		if copies = "%s - %s"; !query.All {
			copies = "%[1]s * (%[2]s = 0)::int"
		}
	}
	copies = fmt.Sprintf(copies, leftCount, rightCount)
	if !query.All {
		return c.project(counted, []*pg.Node{parseExpression(copies + " > 0")}, passThrough(columns)), positions
	}
	repeated := c.project(counted, nil, append(passThrough(columns), output{c.newName("c"), parseExpression("generate_series(1, " + copies + ")")}))
	return c.narrow(repeated, columns), positions
}

// unionAll appends relations column by column.
func (c *compiler) unionAll(columns []string, arms ...*relation) *relation {
	all := &relation{columns: columns}
	var rows, deltas []string
	for _, arm := range arms {
		rows = append(rows, "SELECT * FROM "+arm.name)
		deltas = append(deltas, "SELECT * FROM "+arm.deltaRows("d"))
		all.changed, all.unsound, all.costly = union(all.changed, arm.changed), all.unsound || arm.unsound, all.costly || arm.costly
	}
	all.name = c.define("union", columns, fmt.Sprintf("SELECT * FROM (%s) u%s", indent(strings.Join(rows, "\nUNION ALL ")), aliases(columns)))
	all.delta = fmt.Sprintf("SELECT * FROM (%s) u (%s)", indent(strings.Join(deltas, "\nUNION ALL ")), list(list(columns...), "w"))
	all.index = func(searched []string) {
		for _, arm := range arms {
			arm.index(mapped(searched, func(name string) string { return arm.columns[slices.Index(columns, name)] }))
		}
	}
	return all
}
