package delta

import (
	"fmt"
	"strings"

	"freshet/rewrite/syntax"
)

// refreshBody returns the function that applies a delta or recomputes, as the owner.
func (c *compiler) refreshBody() string {
	apply := []string{
		fmt.Sprintf("SELECT * FROM %s(freshet_internal.fenced_frontier(%d), way = 'range', NULL) INTO change;", c.object("delta"), c.query.ID),
		"snapshot := change.snapshot;", "changes := change.changes;", "ranged := change.ranged;",
		"inserted := coalesce(cardinality(change.add), 0);", "deleted := coalesce(cardinality(change.hide), 0);",
		applyChange(c.result.table, "hide", "add"),
	}
	for _, s := range c.stores {
		if s.paired {
			apply = append(apply, applyPairs(s))
		} else {
			apply = append(apply, applyChange(s.table, s.hide.name, s.add.name))
		}
	}
	const results = " INTO snapshot, inserted, deleted;"
	return block([]string{"change " + c.object("change") + ";", "setting text;", "paired int;", "updated int;"}, []string{
		fmt.Sprintf("setting := set_config('freshet.refreshing', %s::regclass::oid::text, true);", syntax.QuoteText(c.query.Table)),
		fmt.Sprintf("stateless := way = 'query' AND %t;", len(c.stores) > 0),
		when("way IN ('query', 'load')", "SET LOCAL random_page_cost TO DEFAULT;", "SET LOCAL work_mem = '"+workMem+"';"),
		"IF way IN ('delta', 'range') THEN\n    " + shift(strings.Join(apply, "\n")),
		"ELSIF way = 'query' THEN",
		"    EXECUTE " + syntax.QuoteText(c.loadStatement(nil, c.reconcile(c.object("query")+"() q"))) + results,
		fmt.Sprintf("ELSIF NOT EXISTS (SELECT FROM %s) THEN", c.query.Table),
		"    EXECUTE " + syntax.QuoteText(c.loadStatement(c.stores, c.fill())) + results,
		"ELSE",
		"    EXECUTE " + syntax.QuoteText(c.loadStatement(c.stores, c.reconcile(c.result.name))) + results,
		"END IF;",
		"setting := set_config('freshet.refreshing', '', true);",
	})
}

// applyChange deletes first: two rows that swap keys would otherwise break a user's unique index.
func applyChange(table, hide, add string) string {
	return when("change."+hide+" IS NOT NULL", byIndex(fmt.Sprintf("DELETE FROM %s WHERE ctid = ANY (ARRAY(SELECT unnest(%s)));", table, "change."+hide))) + "\n" +
		when("change."+add+" IS NOT NULL", fmt.Sprintf("INSERT INTO %s SELECT * FROM unnest(change.%s);", table, add))
}

// applyPairs updates each hidden row into the added one in the same place. Any pairing gives the same rows,
// but one that keeps the keys leaves the indexes alone and nothing for vacuum.
func applyPairs(s *store) string {
	hide, add, columns := "change."+s.hide.name, "change."+s.add.name, list(s.columns...)
	pairs := fmt.Sprintf("unnest(%s[:paired], %s) a (place, %s)", hide, add, columns)
	return when(hide+" IS NOT NULL OR "+add+" IS NOT NULL", "paired := coalesce(cardinality("+add+"), 0);",
		byIndex(fmt.Sprintf("UPDATE %s s SET (%s) = ROW(%s) FROM %s WHERE s.ctid = place;\nGET DIAGNOSTICS updated = ROW_COUNT;\n%s",
			s.table, columns, qualify("a.", s.columns), pairs,
			when("cardinality("+hide+") > paired", fmt.Sprintf("DELETE FROM %s WHERE ctid = ANY (ARRAY(SELECT unnest(%s[paired + 1:])));", s.table, hide)))),
		when("updated < paired", fmt.Sprintf("INSERT INTO %s SELECT %s FROM %s WHERE place IS NULL;", s.table, columns, pairs)))
}

// rowsFunction wraps a query. A statement that writes is never run in parallel, but one inside a function is.
// With NULL for memory it has the session's own settings, and so the plan that a plain run of the query would have.
func (c *compiler) rowsFunction(name, rowType, query, memory string, rows float64) string {
	return fmt.Sprintf("CREATE FUNCTION %s() RETURNS SETOF %s\nLANGUAGE plpgsql STABLE ROWS %.0f SET work_mem FROM CURRENT SET jit = off AS %s", c.object(name), rowType, rows,
		syntax.QuoteText(block(nil, []string{"PERFORM set_config('work_mem', " + memory + ", true), set_config('jit', NULL, true);", "RETURN QUERY EXECUTE " + syntax.QuoteText(query) + ";"})))
}

// loadFunctions returns a function for the query as it was written, and moves into one the load of each
// state table that reads only sources.
func (c *compiler) loadFunctions() []string {
	functions := []string{c.rowsFunction("query", c.result.add.element, c.definingQuery(), "NULL", 1000)}
	for _, s := range c.stores {
		if v := c.views[s.name]; !v.copied && c.complete(v.load, loading) == c.complete(v.load, planning) {
			functions = append(functions, c.rowsFunction("load_"+s.name, s.table, c.complete(fmt.Sprintf("SELECT %s FROM %s",
				each(s.columns, func(name string) string { return name + "::" + c.types[name].Type }), s.name), planning), "'"+workMem+"'", max(1, c.estimate(v.load))))
			v.load = "SELECT * FROM " + c.object("load_"+s.name) + "()"
			defer func() { c.views[s.name] = v }() // later estimates must not meet a function that does not exist yet
		}
	}
	return functions
}

func (c *compiler) definingQuery() string {
	return fmt.Sprintf("SELECT %s FROM %s q (%s)%s",
		each(c.result.columns, func(name string) string { return name + "::" + c.types[name].Type }), c.definition, list(c.result.columns...),
		where(c.thawed(c.result.columns)))
}

// loadStatement recomputes some state tables and the stream table in one statement, and so on one snapshot.
// writeResult defines inserted and deleted.
func (c *compiler) loadStatement(stores []*store, writeResult string) string {
	var writes []string
	for _, s := range stores {
		writes = append(writes, fmt.Sprintf("clear_%[1]s AS (DELETE FROM %[2]s),\nfill_%[1]s AS (INSERT INTO %[2]s SELECT * FROM %[1]s)", s.name, s.table))
	}
	return "\n" + c.complete("WITH "+strings.Join(append(writes, writeResult), ",\n")+
		fmt.Sprintf("\nSELECT freshet_internal.snapshot_in_step(%d), (SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted)", c.query.ID), loading)
}

func (c *compiler) fill() string {
	return fmt.Sprintf("inserted AS (INSERT INTO %s SELECT * FROM %s RETURNING 1),\ndeleted AS (SELECT WHERE false)", c.result.table, c.result.name)
}

// reconcile writes only the rows that differ.
func (c *compiler) reconcile(fresh string) string {
	columns := list(c.result.columns...)
	both := fmt.Sprintf("(SELECT %[1]s, 1 AS w, NULL::tid AS place FROM %[2]s\n      UNION ALL SELECT %[1]s, -1, ctid FROM %[3]s s) d", columns, fresh, c.result.rows)
	return fmt.Sprintf(`difference AS MATERIALIZED (%[1]s),
deleted AS (DELETE FROM %[2]s WHERE ctid = ANY (ARRAY(
    SELECT place FROM difference WHERE w = -1
    UNION ALL
    SELECT unnest((array_agg(s.ctid))[1:-d.w]) FROM %[4]s s, difference d
    WHERE EXISTS (SELECT FROM difference WHERE w < -1) AND d.w < -1 AND %[5]s GROUP BY d.place, d.w)) RETURNING 1),
inserted AS (INSERT INTO %[2]s SELECT %[3]s FROM %[6]s WHERE (SELECT count(*) FROM deleted) >= 0 RETURNING 1)`,
		indent(c.netted(c.result.columns, both, "min(place) AS place", "sum(w::int) <> 0")), c.result.table, columns,
		c.result.rows, c.identical(c.result.columns), repeated("difference"))
}
