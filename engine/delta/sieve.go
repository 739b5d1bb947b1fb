package delta

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
)

func isClockCall(node *pg.Node) bool {
	call := node.GetFuncCall()
	return node.GetSqlvalueFunction() != nil || functionName(call) == "cagg_watermark" ||
		len(call.GetFuncname()) == 1 && slices.Contains([]string{"now", "transaction_timestamp", "statement_timestamp"}, functionName(call))
}

// clock turns an expression of nothing but the time into a subquery for one value, or returns nil.
// That relation stores the value at the frontier, and changes when the value does.
func (c *compiler) clock(node *pg.Node) *pg.Node {
	if !c.query.Clocked || !isValue(node) || node.GetRowExpr() != nil || node.GetAArrayExpr() != nil || node.GetCollateClause() != nil ||
		!occurs(node, isClockCall) || occurs(node, func(n *pg.Node) bool {
		return n.GetColumnRef() != nil || n.GetSubLink() != nil || c.isAggregate(n) || isWindowCall(n) || c.isSetReturning(n)
	}) {
		return nil
	}
	text := sql(node)
	if c.clocks[text] == nil {
		column := c.newColumn(innermost)
		q := c.newSubquery(func() *relation {
			c.explain("clock: "+text, "a source with one row, which changes when this value does")
			return c.recomputed([]string{column}, "SELECT "+text+" AS "+column, []string{"true"})
		})
		q.scalar = true
		// COALESCE keeps "= ANY (subquery)" from being read as a comparison with each row.
		c.clocks[text] = parseExpression(fmt.Sprintf("COALESCE((SELECT %s FROM %s))", column, q.name))
	}
	return c.clocks[text]
}

// sieve filters by a condition on values that change, such as the time or an average. It keeps no state:
// when the values move, it looks for the rows on which the old and the new condition disagree.
func (c *compiler) sieve(input *relation, conjunct *pg.Node) *relation {
	input = c.hold(c.searchable(input))
	var moved []string
	formerNames := map[string]string{}
	for _, q := range c.subqueriesIn(conjunct) {
		value := c.rowsOf(q)
		moved = union(moved, value.changed)
		formerNames[q.name] = c.define("former", value.columns, fmt.Sprintf("SELECT %[1]s FROM unnest(%[2]s) WHERE w < 0\nUNION ALL SELECT * FROM %[3]s WHERE %[2]s IS NULL",
			list(value.columns...), value.held, value.name))
	}
	former := replace(conjunct, func(node *pg.Node) *pg.Node {
		if table := node.GetRangeVar(); table != nil {
			return pg.MakeSimpleRangeVarNode(formerNames[table.Relname], 0)
		}
		return nil
	})
	query := "SELECT * FROM " + input.name + where(sql(conjunct))
	c.describe(query)
	delta := c.newArray("sieved", c.rowType(input.columns))
	c.emit(input.condition(), c.collect(delta, "SELECT * FROM "+input.deltaRows("d")+where(sql(former))))
	if len(moved) > 0 {
		c.emit(strings.Join(moved, " OR "), c.extend(delta, c.crossings(input, conjunct, former)))
	}
	c.explain("comparison with a changing value", "when the value moves, only the rows that cross it change")
	return heldIn(relation{name: c.define("sieve", input.columns, query), columns: input.columns, unsound: true, index: input.index}, delta)
}

// crossings returns the query for the rows on which the present and the former condition disagree.
func (c *compiler) crossings(input *relation, now, former *pg.Node) string {
	rows := fmt.Sprintf("SELECT *, CASE WHEN %s THEN 1 ELSE -1 END FROM %s", sql(now), input.name)
	differ := fmt.Sprintf("(%s IS TRUE) <> (%s IS TRUE)", sql(now), sql(former))
	comparisons := []string{"<", "<=", ">", ">="}
	sides := operands(now, comparisons...)
	for i, bound := range sides {
		if len(among(references(bound), input.columns)) == 0 && !c.readsRelations(sides[1-i]) {
			// NOT turns into the opposite comparison, and each pair makes a range for an index.
			input.searchBy([]string{columnName(sides[1-i])})
			return rows + where(fmt.Sprintf("%[1]s AND NOT %[2]s OR %[2]s AND NOT %[1]s", sql(now), sql(former))) + "\nUNION ALL " +
				rows + where(fmt.Sprintf("num_nulls(%s, %s) = 1", sql(bound), sql(operands(former, comparisons...)[i])), differ)
		}
	}
	return rows + where(differ)
}
