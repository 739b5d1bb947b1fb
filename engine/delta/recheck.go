package delta

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"freshet/rewrite/syntax"
)

// cause is one way in which a change can reach an outer row: a changed row of a subquery, tied to the outer
// row by conditions, through present rows of the subqueries around it. If one of those has changed too,
// its own cause applies.
type cause struct {
	through    []*relation
	changed    *relation
	conditions []*pg.Node
}

// affects returns the condition on an outer row.
func (k cause) affects() string {
	return fmt.Sprintf("EXISTS (SELECT FROM %s%s)", list(presentRows(k.through), k.changed.deltaRows("e")), where(conjunction(k.conditions)))
}

// causes finds the subqueries in a tree. Leaving a condition out only makes more rows count as affected.
func (c *compiler) causes(tree proto.Message, outer *relation, around cause) []cause {
	var found []cause
	syntax.WalkChildren(tree, func(m proto.Message) bool {
		query, ok := m.(*pg.SelectStmt)
		if !ok {
			return true
		}
		inside := around
		if len(query.FromClause) > 0 && query.FromClause[0].GetRangeVar() != nil {
			rows := c.rowsOf(c.subqueries[query.FromClause[0].GetRangeVar().Relname])
			known := slices.Concat([]*relation{outer, rows}, around.through)
			conditions, _ := split(conjunctsOf(query.WhereClause), func(conjunct *pg.Node) bool {
				return subset(references(conjunct), columnsOf(known)) && isHarmless(conjunct, known)
			})
			// Postgres can start from the changed rows only if nothing but equalities ties them, and those narrow enough.
			if len(equatedColumns(conditions)) > 0 {
				conditions, _ = split(conditions, func(conjunct *pg.Node) bool { return len(equatedColumns([]*pg.Node{conjunct})) > 0 })
			}
			own := cause{around.through, rows, slices.Concat(around.conditions, conditions)}
			// Rows around a subquery matter only if it is tied to them.
			if len(among(references(conditions...), columnsOf(around.through))) == 0 && len(conditions) > 0 {
				own = cause{changed: rows, conditions: conditions}
			}
			found = append(found, own)
			if !slices.Contains(own.through, rows) {
				inside = cause{through: append(slices.Clone(own.through), rows), conditions: own.conditions}
			}
		}
		found = append(found, c.causes(query, outer, inside)...)
		return false
	})
	return found
}

// recheck does per-row work that reads other relations. It stores each input row with its outcome, and does
// the work again for the rows that changed and the rows that a change in those relations can affect.
func (c *compiler) recheck(input *relation, work *lateral) *relation {
	var causes []cause
	for _, expression := range work.expressions() {
		causes = append(causes, c.causes(expression, input, cause{})...)
	}
	input = c.hold(c.searchable(input))
	columns := slices.Concat(input.columns, work.columns, namesOf(work.outputs))
	// A lateral item gives each input row several stored rows. Numbering them lets one copy of each be taken away.
	var ordinal, numbering string
	if work.query != nil {
		ordinal = c.newName("c")
		columns, numbering = append(columns, ordinal), `row_number() OVER (ORDER BY ROW(item.*)::text COLLATE "C") AS `+ordinal
	}
	outcomes := func(from, weight string, conjuncts []*pg.Node) string {
		return "SELECT " + list(list(input.columns...), list(work.columns...), targetList(work.outputs), ordinal, weight) +
			"\nFROM " + from + work.joined(numbering) + where(conjunction(conjuncts))
	}
	s := c.newStore(columns, outcomes(input.name, "", work.conjuncts))
	c.indexByHash(s, input.columns)
	present := c.present(s)

	redo := c.newArray("redo", c.rowType(input.columns))
	found := c.newArray("found", redo.element)
	hide := func(from string) string {
		return c.into(fmt.Sprintf("SELECT %s || array_agg(s.ctid)\nFROM %s", s.hide.name, from), s.hide)
	}
	// A row counts under the first cause that reaches it. That test gets a step of its own, where its size is known.
	var unaffected []string
	for _, k := range causes {
		searched := equatedColumns(k.conditions)
		for _, rows := range slices.Concat([]*relation{input, &present, k.changed}, k.through) {
			rows.searchBy(searched)
		}
		if affected := k.affects(); len(k.changed.changed) > 0 && !slices.Contains(unaffected, "NOT "+affected) {
			c.emit(k.changed.condition(), hide(s.table+" s"+where(affected)), c.collect(found, "SELECT *, 1 FROM "+input.name+where(affected)),
				when(found.filled(), c.extend(redo, "SELECT * FROM "+found.rows()+where(unaffected...))))
			unaffected = append(unaffected, "NOT "+affected)
		}
	}
	copies := fmt.Sprintf("SELECT ctid FROM %s s WHERE %s LIMIT -d.w", s.table, c.identical(input.columns))
	if ordinal != "" {
		copies = fmt.Sprintf("SELECT ctid FROM (SELECT ctid, row_number() OVER (PARTITION BY %s) AS copy FROM %s s WHERE %s) s WHERE copy <= -d.w",
			ordinal, s.table, c.identical(input.columns))
	}
	c.emit(input.condition(), c.collect(found, "SELECT * FROM "+input.deltaRows("d")+where(unaffected...)),
		when(found.filled(),
			byIndex(hide(fmt.Sprintf("(SELECT * FROM %s WHERE w < 0 OFFSET 0) d,\nLATERAL (%s) s", found.rows(), copies))),
			c.extend(redo, "SELECT * FROM "+found.rows()+" WHERE w > 0")))
	gone := c.newArray("gone", s.table)
	c.emit(s.hide.filled(), c.fetch(s, gone, fmt.Sprintf("%s s WHERE ctid = ANY (ARRAY(SELECT unnest(%s)))", s.table, s.hide.name)))

	// Tests that become joins go first, so that no plan runs a costlier subquery inside one's loop.
	joins, others := split(work.conjuncts, func(conjunct *pg.Node) bool {
		if not := conjunct.GetBoolExpr(); not.GetBoolop() == pg.BoolExprType_NOT_EXPR {
			conjunct = not.Args[0]
		}
		return conjunct.GetSubLink().GetSubLinkType() == pg.SubLinkType_EXISTS_SUBLINK
	})
	passed := fmt.Sprintf("(SELECT * FROM %s%s OFFSET 0) d", redo.rows(), where(conjunction(joins)))
	c.emit(redo.filled(), c.collect(s.add, "SELECT "+list(columns...)+" FROM "+repeated("("+indent(outcomes(passed, "w", others))+") q")))
	return c.replaced(s, gone)
}
