package rewrite

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/realtime"
	"freshet/rewrite/syntax"
)

// sliceOf finds a condition column = value in a SELECT whose only table is a stream table.
func sliceOf(query *pg.SelectStmt, table *realtime.Table) (column, value string) {
	if len(query.GetFromClause()) != 1 || query.FromClause[0].GetRangeVar() == nil || query.FromClause[0].GetRangeVar().GetAlias().GetColnames() != nil ||
		query.WithClause != nil || len(syntax.Find[*pg.RangeVar](query)) != 1 {
		return "", ""
	}
	conditions := []*pg.Node{query.WhereClause}
	if and := query.WhereClause.GetBoolExpr(); and.GetBoolop() == pg.BoolExprType_AND_EXPR {
		conditions = and.Args
	}
	for _, condition := range conditions {
		test := condition.GetAExpr()
		if test.GetKind() != pg.A_Expr_Kind_AEXPR_OP || !slices.Equal(syntax.Strings(test.Name), []string{"="}) {
			continue
		}
		for _, sides := range [][2]*pg.Node{{test.Lexpr, test.Rexpr}, {test.Rexpr, test.Lexpr}} {
			name := syntax.Strings(sides[0].GetColumnRef().GetFields())
			if value := valueOf(sides[1], query); value != "" && len(name) > 0 && slices.Contains(table.Sliceable, name[len(name)-1]) {
				return name[len(name)-1], value
			}
		}
	}
	return "", ""
}

// valueOf returns the text of a plain constant, or of a parameter whose type no other use decides.
func valueOf(node *pg.Node, query *pg.SelectStmt) string {
	switch constant, parameter := node.GetAConst(), node.GetParamRef(); {
	case constant.GetIval() != nil:
		return fmt.Sprint(constant.GetIval().Ival)
	case constant.GetSval() != nil:
		return syntax.QuoteText(constant.GetSval().Sval)
	case parameter != nil && !slices.ContainsFunc(syntax.Find[*pg.ParamRef](query), func(other *pg.ParamRef) bool {
		return other.Number == parameter.Number && other.Location != parameter.Location
	}):
		return fmt.Sprint("$", parameter.Number)
	}
	return ""
}
