package delta

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"freshet/rewrite/syntax"
)

// scope resolves the column references of one SELECT into the compiler's column names.
type scope struct {
	parent *scope
	depth  int
	tables []*namespace
	// merged holds the columns of JOIN … USING.
	merged map[string]*pg.Node
	// sublinks keeps an expression that is printed twice, as in GROUP BY, from being compiled twice.
	sublinks map[string]*pg.Node
	// top is the FROM clause of a correlated subquery, which may hold items that use outer columns.
	top *group
}

func newScope(parent *scope, depth int) *scope {
	return &scope{parent: parent, depth: depth, merged: map[string]*pg.Node{}, sublinks: map[string]*pg.Node{}}
}

// namespace is a FROM item as references see it. Asking for a column is what gets it computed.
type namespace struct {
	alias  string
	names  []string
	column func(position int) *pg.Node
	// rowType is the type of a whole-row reference, if it has a name.
	rowType  string
	nullable bool
}

// resolve returns a copy of an expression over the compiler's columns.
func (c *compiler) resolve(expression *pg.Node, s *scope) *pg.Node {
	return replace(expression, func(node *pg.Node) *pg.Node {
		switch call := node.GetFuncCall(); {
		case node.GetColumnRef() != nil:
			return s.lookUp(node.GetColumnRef())
		case node.GetSubLink() != nil:
			return c.sublink(node, s, false)
		case len(call.GetFuncname()) == 1 && functionName(call) == "age" && len(call.Args) == 1:
			call.Args = slices.Insert(call.Args, 0, parseExpression("CURRENT_DATE"))
		}
		return c.clock(node)
	})
}

// resolveCondition returns the conjuncts of a condition, in which NULL is as good as false.
func (c *compiler) resolveCondition(condition *pg.Node, s *scope) []*pg.Node {
	return slices.Concat(mapped(conjunctsOf(condition), func(conjunct *pg.Node) []*pg.Node {
		if conjunct.GetSubLink() != nil {
			return []*pg.Node{c.sublink(conjunct, s, true)}
		}
		return conjunctsOf(c.resolve(conjunct, s))
	})...)
}

func (s *scope) lookUp(reference *pg.ColumnRef) *pg.Node {
	parts := syntax.Strings(reference.Fields)
	name := parts[len(parts)-1]
	for ; s != nil; s = s.parent {
		if merged := s.merged[name]; merged != nil && len(parts) == 1 {
			return merged
		}
		for _, table := range s.tables {
			if len(parts) > 1 && table.alias != parts[len(parts)-2] {
				continue
			}
			if name == "" {
				return table.wholeRow()
			}
			if position := slices.Index(table.names, name); position >= 0 {
				return table.column(position)
			}
		}
	}
	refuse("it refers to %q, which is no stored column of its part", name)
	return nil
}

func (n *namespace) wholeRow() *pg.Node {
	if n.nullable {
		refuse("it refers to the whole row of %q on the nullable side of an outer join", n.alias)
	}
	var values, fields []string
	for position, name := range n.names {
		values = append(values, sql(n.column(position)))
		fields = append(fields, values[position]+" AS "+syntax.QuoteName(name))
	}
	if n.rowType != "" {
		return parseExpression(fmt.Sprintf("ROW(%s)::%s", list(values...), n.rowType))
	}
	return parseExpression(fmt.Sprintf("(SELECT whole_row FROM (SELECT %s) whole_row)", list(fields...)))
}

// isCorrelated reports whether a subquery refers to a FROM item outside itself. Canonical text qualifies
// the references in subqueries, except those to the columns of JOIN … USING and in LATERAL functions.
func isCorrelated(query proto.Message) bool {
	var inside, merged []string
	syntax.Walk(query, func(m proto.Message) bool {
		switch m := m.(type) {
		case *pg.Alias:
			inside, merged = append(inside, m.Aliasname), append(merged, syntax.Strings(m.Colnames)...)
		case *pg.RangeVar:
			if m.Alias == nil {
				inside = append(inside, m.Relname)
			}
		case *pg.JoinExpr:
			merged = append(merged, syntax.Strings(m.UsingClause)...)
		}
		return true
	})
	return slices.ContainsFunc(syntax.Find[*pg.ColumnRef](query), func(reference *pg.ColumnRef) bool {
		parts := syntax.Strings(reference.Fields)
		if len(parts) == 1 {
			return parts[0] != "" && !slices.Contains(merged, parts[0])
		}
		return !slices.Contains(inside, parts[len(parts)-2])
	})
}
