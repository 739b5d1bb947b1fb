package delta

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"freshet/rewrite/syntax"
)

// inlineWindows writes each named window out where it is used.
func inlineWindows(query *pg.SelectStmt) *pg.SelectStmt {
	query = proto.CloneOf(query)
	named := map[string]*pg.WindowDef{}
	complete := func(window *pg.WindowDef) {
		if base := named[window.Refname]; base != nil {
			if window.PartitionClause = base.PartitionClause; window.OrderClause == nil {
				window.OrderClause = base.OrderClause
			}
		}
		window.Name, window.Refname = "", ""
	}
	for _, node := range query.WindowClause {
		named[node.GetWindowDef().Name] = node.GetWindowDef()
		complete(node.GetWindowDef())
	}
	query.WindowClause = nil
	syntax.WalkChildren(query, func(m proto.Message) bool {
		if window, ok := m.(*pg.WindowDef); ok {
			if base := named[window.Name]; base != nil {
				proto.Reset(window)
				proto.Merge(window, base)
			}
			complete(window)
		}
		_, nested := m.(*pg.SelectStmt)
		return !nested
	})
	return query
}

// windows computes the window functions in some expressions, and rewrites those over its result.
// Functions with the same PARTITION BY share one stored result.
func (c *compiler) windows(input *relation, above []*pg.Node) (*relation, []*pg.Node) {
	calls := &columnSet{compiler: c}
	above = mapped(above, func(expression *pg.Node) *pg.Node {
		return replace(expression, func(node *pg.Node) *pg.Node {
			if isWindowCall(node) {
				return columnRef(calls.add(proto.CloneOf(node)))
			} else if node.GetSelectStmt() != nil {
				return node
			}
			return nil
		})
	})
	partitionOf := func(call output) []*pg.Node { return windowOf(call.expression).PartitionClause }
	for waiting := calls.outputs; len(waiting) > 0; {
		partition := partitionOf(waiting[0])
		var now []output
		now, waiting = split(waiting, func(call output) bool { return each(partitionOf(call), sql) == each(partition, sql) })
		keys := &columnSet{compiler: c}
		for _, expression := range partition {
			keys.add(expression)
		}
		needed := references(slices.Concat(above, expressionsOf(waiting))...)
		rows, expressions := c.hoist(input, expressionsOf(now), needed, keys.outputs)
		targets := passThrough(among(rows.columns, union(needed, namesOf(keys.outputs))))
		for i, call := range now {
			targets = append(targets, output{call.name, expressions[i]})
		}
		input = c.partitioned(rows, namesOf(keys.outputs), namesOf(targets), func(from string) string {
			return "SELECT " + targetList(targets) + "\nFROM " + from
		})
		if len(partition) > 0 {
			c.explain("window", "each changed partition is computed again")
		} else {
			c.explain("window", "it has no PARTITION BY, so every change computes it again")
		}
	}
	return input, above
}
