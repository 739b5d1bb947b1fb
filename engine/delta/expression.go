package delta

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"freshet/rewrite/syntax"
)

// parseQuery returns the tree of a canonical query, with common table expressions written out in place.
func parseQuery(sql string) *pg.SelectStmt {
	query := parseSelect(sql)
	if !proto.Equal(query, parseSelect(selectSQL(query))) {
		refuse("its text does not survive parsing and printing")
	}
	inlineCTEs(query)
	return query
}

func parseSelect(sql string) *pg.SelectStmt {
	tree, err := syntax.Parse(sql)
	if err != nil {
		refuse("it cannot be parsed: %v", err)
	}
	syntax.Walk(tree, func(m proto.Message) bool {
		if _, isNode := m.(*pg.Node); !isNode {
			for _, name := range []protoreflect.Name{"location", "name_location"} {
				if field := m.ProtoReflect().Descriptor().Fields().ByName(name); field != nil {
					m.ProtoReflect().Clear(field)
				}
			}
		}
		return true
	})
	return tree.GetSelectStmt()
}

// parseExpression returns the tree of an expression that the compiler wrote.
func parseExpression(sql string) *pg.Node {
	return parseSelect("SELECT " + sql).TargetList[0].GetResTarget().Val
}

// parentheses names a function that we wrap around every compound expression and then erase, because the
// deparser leaves out parentheses that matter.
const parentheses = "freshet_parentheses"

func selectSQL(query *pg.SelectStmt) string {
	tree := proto.CloneOf(selectNode(query))
	for _, node := range syntax.Find[*pg.Node](tree) {
		if node.GetAExpr() != nil || node.GetBoolExpr() != nil || node.GetNullTest() != nil || node.GetBooleanTest() != nil ||
			node.GetCollateClause() != nil || node.GetSubLink().GetTestexpr() != nil || node.GetJsonIsPredicate() != nil ||
			functionName(node.GetFuncCall()) == "timezone" {
			node.Node = pg.MakeFuncCallNode([]*pg.Node{pg.MakeStrNode(parentheses)}, []*pg.Node{{Node: node.Node}}, 0).Node
		}
	}
	text, err := syntax.Deparse(tree)
	if err != nil {
		refuse("it cannot be printed: %v", err)
	}
	return strings.ReplaceAll(text, parentheses, "")
}

// sql returns an expression's text, which can stand as an operand anywhere.
func sql(expression *pg.Node) string {
	if name := columnName(expression); name != "" {
		return name
	}
	return strings.TrimPrefix(selectSQL(newSelect(expression)), "SELECT ")
}

func conjunction(conjuncts []*pg.Node) string { return joinText(mapped(conjuncts, sql), " AND ") }

func newSelect(targets ...*pg.Node) *pg.SelectStmt {
	return &pg.SelectStmt{
		TargetList: mapped(targets, func(target *pg.Node) *pg.Node { return pg.MakeResTargetNodeWithVal(target, 0) }),
		Op:         pg.SetOperation_SETOP_NONE, LimitOption: pg.LimitOption_LIMIT_OPTION_DEFAULT,
	}
}

func selectNode(query *pg.SelectStmt) *pg.Node {
	return &pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: query}}
}

func targetsOf(query *pg.SelectStmt) []*pg.Node {
	return mapped(query.TargetList, func(target *pg.Node) *pg.Node { return target.GetResTarget().Val })
}

func columnRef(name string) *pg.Node {
	return pg.MakeColumnRefNode([]*pg.Node{pg.MakeStrNode(name)}, 0)
}

// columnName returns the name if a resolved expression is a bare column.
func columnName(expression *pg.Node) string {
	if fields := expression.GetColumnRef().GetFields(); len(fields) == 1 {
		return fields[0].GetString_().GetSval()
	}
	return ""
}

// references returns the columns that resolved expressions use.
func references(expressions ...*pg.Node) []string {
	var names []string
	for _, expression := range expressions {
		for _, node := range syntax.Find[*pg.Node](expression) {
			if name := columnName(node); name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// conjunctsOf splits a condition at its ANDs.
func conjunctsOf(condition *pg.Node) []*pg.Node {
	if condition == nil {
		return nil
	}
	if and := condition.GetBoolExpr(); and.GetBoolop() == pg.BoolExprType_AND_EXPR {
		return slices.Concat(mapped(and.Args, conjunctsOf)...)
	}
	return []*pg.Node{condition}
}

func allOf(conjuncts []*pg.Node) *pg.Node {
	switch len(conjuncts) {
	case 0:
		return nil
	case 1:
		return conjuncts[0]
	}
	return pg.MakeBoolExprNode(pg.BoolExprType_AND_EXPR, conjuncts, 0)
}

func equals(left, right *pg.Node) *pg.Node {
	return pg.MakeAExprNode(pg.A_Expr_Kind_AEXPR_OP, []*pg.Node{pg.MakeStrNode("=")}, left, right, 0)
}

// operands returns the two sides of one of some operators, or nil.
func operands(expression *pg.Node, operators ...string) []*pg.Node {
	if e := expression.GetAExpr(); e.GetKind() == pg.A_Expr_Kind_AEXPR_OP && e.Lexpr != nil &&
		slices.Contains(operators, e.Name[len(e.Name)-1].GetString_().GetSval()) {
		return []*pg.Node{e.Lexpr, e.Rexpr}
	}
	return nil
}

// equatedColumns returns the bare columns that conjuncts compare for equality: the ones worth an index.
func equatedColumns(conjuncts []*pg.Node) []string {
	var columns []string
	for _, conjunct := range conjuncts {
		if or := conjunct.GetBoolExpr(); or.GetBoolop() == pg.BoolExprType_OR_EXPR {
			columns = union(columns, among(equatedColumns(conjunctsOf(or.Args[0])), equatedColumns(conjunctsOf(or.Args[len(or.Args)-1]))))
		}
		sides := operands(conjunct, "=")
		if sides == nil || slices.ContainsFunc(sides, func(side *pg.Node) bool { return len(references(side)) == 0 }) {
			continue
		}
		for _, side := range sides {
			if cast := side.GetTypeCast(); cast != nil {
				side = cast.Arg
			}
			if name := columnName(side); name != "" {
				columns = union(columns, []string{name})
			}
		}
	}
	return columns
}

func functionName(call *pg.FuncCall) string {
	if names := call.GetFuncname(); len(names) > 0 {
		return names[len(names)-1].GetString_().GetSval()
	}
	return ""
}

// replace returns a copy of a tree in which each outermost node for which with returns another is that other.
func replace(tree *pg.Node, with func(*pg.Node) *pg.Node) *pg.Node {
	if tree == nil {
		return nil
	}
	tree = proto.CloneOf(tree)
	syntax.Walk(tree, func(m proto.Message) bool {
		node, ok := m.(*pg.Node)
		if !ok {
			return true
		}
		other := with(node)
		if other != nil {
			node.Node = proto.CloneOf(other).Node
		}
		return other == nil
	})
	return tree
}

// occurs reports whether an expression has a node that passes a test, outside its subqueries.
func occurs(expression *pg.Node, test func(*pg.Node) bool) (found bool) {
	syntax.Walk(expression, func(m proto.Message) bool {
		node, ok := m.(*pg.Node)
		found = found || ok && test(node)
		return !found && node.GetSelectStmt() == nil
	})
	return found
}

func anyOccurs(expressions []*pg.Node, test func(*pg.Node) bool) bool {
	return slices.ContainsFunc(expressions, func(e *pg.Node) bool { return occurs(e, test) })
}

func jsonAggregate(node *pg.Node) *pg.JsonAggConstructor {
	if constructor := node.GetJsonArrayAgg().GetConstructor(); constructor != nil {
		return constructor
	}
	return node.GetJsonObjectAgg().GetConstructor()
}

// windowOf returns the OVER clause of a window function, or nil.
func windowOf(node *pg.Node) *pg.WindowDef {
	if constructor := jsonAggregate(node); constructor != nil {
		return constructor.Over
	}
	return node.GetFuncCall().GetOver()
}

func isWindowCall(node *pg.Node) bool { return windowOf(node) != nil }

func (c *compiler) isAggregate(node *pg.Node) bool {
	return !isWindowCall(node) && (jsonAggregate(node) != nil || canFold(node) || slices.Contains(c.query.Aggregates, functionName(node.GetFuncCall())))
}

func (c *compiler) isSetReturning(node *pg.Node) bool {
	return slices.Contains(c.query.SetReturning, functionName(node.GetFuncCall()))
}

// isValue reports whether a node is an expression in its own right, and not a part of one's syntax.
func isValue(node *pg.Node) bool {
	switch node.Node.(type) {
	case *pg.Node_ColumnRef, *pg.Node_FuncCall, *pg.Node_AExpr, *pg.Node_TypeCast, *pg.Node_SqlvalueFunction, *pg.Node_CaseExpr,
		*pg.Node_CoalesceExpr, *pg.Node_MinMaxExpr, *pg.Node_BoolExpr, *pg.Node_NullTest, *pg.Node_BooleanTest, *pg.Node_SubLink,
		*pg.Node_CollateClause, *pg.Node_AIndirection, *pg.Node_RowExpr, *pg.Node_AArrayExpr:
		return true
	}
	return false
}
