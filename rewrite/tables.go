package rewrite

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"freshet/realtime"
	"freshet/rewrite/syntax"
)

func inner(node *pg.Node) proto.Message {
	var found proto.Message
	syntax.WalkChildren(node, func(m proto.Message) bool { found = m; return false })
	return found
}

func withClause(statement proto.Message) *pg.WithClause {
	if holder, ok := statement.(interface{ GetWithClause() *pg.WithClause }); ok {
		return holder.GetWithClause()
	}
	return nil
}

// tablesRead returns the names in FROM position that no common table expression shadows. A statement's
// target is a bare RangeVar and not a Node, which tells it apart.
func tablesRead(tree proto.Message, shadowed []string) []*pg.RangeVar {
	var tables []*pg.RangeVar
	if with := withClause(tree); with != nil {
		visible := len(shadowed)
		shadowed = slices.Clone(shadowed)
		for _, cte := range with.Ctes {
			shadowed = append(shadowed, cte.GetCommonTableExpr().Ctename)
		}
		for i, cte := range with.Ctes {
			inScope := shadowed[:visible+i]
			if with.Recursive {
				inScope = shadowed
			}
			tables = append(tables, tablesRead(cte, inScope)...)
		}
	}
	syntax.WalkChildren(tree, func(child proto.Message) bool {
		switch child := child.(type) {
		case *pg.WithClause, *pg.LockingClause:
			return false
		case *pg.RangeSubselect:
			// The text of a view that was made through the proxy comes back when a tool re-creates it.
			return child.GetAlias().GetAliasname() != realtime.RowsAlias
		case *pg.Node:
			if table := child.GetRangeVar(); table != nil && (table.Schemaname != "" || !slices.Contains(shadowed, table.Relname)) {
				tables = append(tables, table)
			}
		default:
			if withClause(child) != nil {
				tables = append(tables, tablesRead(child, shadowed)...)
				return false
			}
		}
		return true
	})
	return tables
}
