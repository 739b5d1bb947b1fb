package delta

import (
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// sortKey is an item of ORDER BY.
type sortKey struct{ column, direction string }

func (k sortKey) String() string { return k.column + k.direction }

func newSortKey(column string, by *pg.SortBy) sortKey {
	if by.SortbyDir == pg.SortByDir_SORTBY_USING {
		refuse("it orders by an operator")
	}
	return sortKey{column, map[pg.SortByDir]string{pg.SortByDir_SORTBY_DESC: " DESC"}[by.SortbyDir] + map[pg.SortByNulls]string{
		pg.SortByNulls_SORTBY_NULLS_FIRST: " NULLS FIRST", pg.SortByNulls_SORTBY_NULLS_LAST: " NULLS LAST",
	}[by.SortbyNulls]}
}

func hasLimit(query *pg.SelectStmt) bool { return query.LimitCount != nil || query.LimitOffset != nil }

func (c *compiler) distinctOn(input *relation, keys []string, order []sortKey) *relation {
	c.explain("DISTINCT ON", "each changed key's rows are read again")
	return c.partitioned(input, keys, input.columns, func(from string) string {
		return fmt.Sprintf("SELECT DISTINCT ON (%s) *\nFROM %s%s", list(keys...), from, clause("ORDER BY", each(order, sortKey.String)))
	})
}

// limit keeps all the candidate rows in an ordered index, from which the first ones are read again.
func (c *compiler) limit(input *relation, order []sortKey, query *pg.SelectStmt) *relation {
	if !hasLimit(query) {
		return input
	}
	if anyOccurs([]*pg.Node{query.LimitCount, query.LimitOffset}, func(n *pg.Node) bool { return n.GetSubLink() != nil || isClockCall(n) }) {
		refuse("its LIMIT or OFFSET is not a constant")
	}
	input = c.stored(input)
	if indexed := order[:c.fitting(mapped(order, func(key sortKey) string { return key.column }))]; len(indexed) > 0 {
		input.store.addIndex("(" + each(indexed, sortKey.String) + ")")
	}
	bounds := clause("ORDER BY", each(order, sortKey.String))
	if query.LimitOffset != nil {
		bounds += clause("OFFSET", sql(query.LimitOffset))
	}
	if query.LimitOption == pg.LimitOption_LIMIT_OPTION_WITH_TIES {
		bounds += clause("FETCH FIRST", "("+sql(query.LimitCount)+") ROWS WITH TIES")
	} else if query.LimitCount != nil {
		bounds += clause("LIMIT", sql(query.LimitCount))
	}
	c.explain("LIMIT", "all candidate rows are stored in order, and the first ones are read again")
	return c.partitioned(input, nil, input.columns, func(from string) string { return "SELECT * FROM " + from + bounds })
}
