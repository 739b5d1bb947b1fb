package delta

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/rewrite/syntax"
)

// newResult declares the stream table as the program's last store.
func (c *compiler) newResult(columns []string) {
	var values []string
	for i, name := range columns {
		c.types[name] = c.query.Columns[i]
		values = append(values, baseValue(c.types[name])+" AS "+name)
	}
	c.result = &store{table: c.query.Table, columns: columns, rows: fmt.Sprintf("(SELECT ctid, %s FROM %s)", list(values...), c.query.Table)}
	if thawed := c.thawed(columns); thawed != "" {
		c.result.rows = "(SELECT * FROM " + c.result.rows + " stored" + where(thawed) + ")"
	}
	c.result.hide, c.result.add = c.newArray("hide", "tid"), c.newArray("add", c.object("result"))
}

func (c *compiler) maintainResult(top *relation) {
	c.describe("SELECT * FROM " + top.name)
	if slices.EqualFunc(top.columns, c.query.Columns, func(name string, column Column) bool {
		unbounded := column.Type == "numeric" && c.types[name].Builtin == "numeric"
		return (c.types[name].Type == column.Type || unbounded) && c.types[name].Collate == column.Collate
	}) {
		top = c.hold(top)
	} else {
		var casts []output
		for i, column := range c.query.Columns {
			casts = append(casts, output{c.newName("c"), parseExpression(top.columns[i] + "::" + column.Type + column.Collate)})
		}
		top = c.hold(c.project(top, nil, casts))
	}
	if thawed := c.thawed(top.columns); thawed != "" {
		top = c.hold(c.project(top, []*pg.Node{parseExpression(thawed)}, passThrough(top.columns)))
	}
	c.newResult(top.columns)
	c.result.name = top.name
	c.absorb(top, c.result)
}

// recomputeResult makes a program that can only tell whether the stored rows still stand.
func (c *compiler) recomputeResult(reason string) {
	c.newResult(mapped(c.query.Columns, func(Column) string { return c.newName("c") }))
	c.result.name = c.newName("query_")
	c.views[c.result.name] = view{sql: "SELECT * FROM " + c.object("query") + "()"}
	changed := []string{fmt.Sprint(c.query.Clocked || c.query.Untracked != "")}
	for i, source := range c.query.Relations {
		if source.View == "" && c.query.Untracked == "" {
			changed = append(changed, c.anyChange(&c.query.Relations[i], false)...)
		}
	}
	c.emit(strings.Join(changed, " OR "), fmt.Sprintf("RAISE '%%', %s USING ERRCODE = 'FR003';", syntax.QuoteText("it has no incremental plan: "+reason)))
	c.explain("query", "recomputed after every change: "+reason)
}

func (c *compiler) program(recomputeReason string) Program {
	c.dropUnusedFetches()
	spans := c.settleSpans()
	c.shape.Ranged = len(spans) > 0
	setup := slices.Clone(c.rowTypes)
	for _, f := range c.fetches {
		setup = append(setup, fmt.Sprintf("CREATE TYPE %s AS (%s)", f.into.element, list(c.declare(f.columns), "w bigint")))
	}
	for _, s := range c.stores {
		setup = append(setup, fmt.Sprintf("CREATE TABLE %s (%s) WITH (vacuum_truncate = false)", s.table, c.declare(s.columns)))
	}
	setup = append(setup,
		fmt.Sprintf("CREATE TYPE %s AS (%s)", c.result.add.element, c.declare(c.result.columns)),
		fmt.Sprintf("CREATE TYPE %s AS (%s)", c.object("change"), list(
			"snapshot pg_snapshot, changes bigint, ranged boolean, hide tid[], add "+c.result.add.element+"[]",
			each(c.stores, func(s *store) string { return fmt.Sprintf("%s tid[], %s %s[]", s.hide.name, s.add.name, s.table) }))),
		c.changesFunction(), c.deltaFunction(spans), c.indexFunction())
	setup = append(setup, c.loadFunctions()...)
	if len(c.lines) == 0 {
		c.explain("query", "each changed row is filtered and projected by itself")
	}
	return Program{Setup: setup, Refresh: c.refreshBody(), RecomputeReason: recomputeReason, Explanation: c.lines, Shape: c.shape}
}

// workMem lets a delta or a difference be netted without spilling to disk.
const workMem = "32MB"

func block(variables, steps []string) string {
	return fmt.Sprintf("\n#variable_conflict use_column\nDECLARE\n    %s\nBEGIN\n    %s\nEND\n", shift(joinText(variables, "\n")), shift(joinText(steps, "\n")))
}

// deltaFunction is stable, so all of it runs on the snapshot of the statement that calls it.
// Arrays would be copied to each parallel worker, and their lack of statistics makes sorting them look cheaper than hashing.
func (c *compiler) deltaFunction(spans []*span) string {
	variables := []string{"snapshot CONSTANT pg_snapshot := pg_current_snapshot();", "fetched record;", "changes bigint := 0;", "setting text;", "expected bigint;"}
	steps := []string{fmt.Sprintf("fetched := %s(frontier, snapshot, bulk, slice);", c.object("changes"))}
	if len(c.fetches) == 0 {
		steps = nil
	}
	for _, f := range c.fetches {
		name := f.into.name
		variables = append(variables, name+" "+f.into.element+"[];")
		steps = append(steps, when("fetched."+f.into.filled(),
			fmt.Sprintf("%[1]s := fetched.%[1]s;\nchanges := changes + cardinality(%[1]s);", name)))
	}
	ranged := []string{"false"}
	for _, column := range slices.Sorted(maps.Keys(c.spans)) {
		variables = append(variables, c.spans[column].variable+" "+c.types[column].Builtin+"[];")
	}
	for _, s := range spans {
		steps, ranged = append(steps, fmt.Sprintf("%[1]s := fetched.%[1]s;", s.variable)), append(ranged, s.variable+" IS NOT NULL")
	}
	results := each(append([]*store{c.result}, c.stores...), func(s *store) string { return s.hide.name + ", " + s.add.name })
	steps = slices.Concat(steps, c.steps, []string{"setting := freshet_internal.plan_afresh(false);", fmt.Sprintf("RETURN ROW(snapshot, changes, %s, %s)::%s;", strings.Join(ranged, " OR "), results, c.object("change"))})
	return fmt.Sprintf("CREATE FUNCTION %s(frontier pg_snapshot, bulk boolean, slice text[]) RETURNS %s\nLANGUAGE plpgsql STABLE\n"+
		"SET max_parallel_workers_per_gather = 0 SET enable_mergejoin = off SET work_mem = '"+workMem+"' AS %s",
		c.object("delta"), c.object("change"), syntax.QuoteText(block(append(variables, c.variables...), steps)))
}

// indexFunction runs after the first load, since an index is built faster than it is filled.
func (c *compiler) indexFunction() string {
	steps := []string{fmt.Sprintf("CREATE INDEX IF NOT EXISTS freshet_%d_rows ON %s (%s);\nANALYZE %[2]s;", c.query.ID, c.query.Table,
		c.hashOf(c.result.columns, func(name string) string { return baseValue(c.types[name]) }))}
	for _, s := range c.stores {
		for i, definition := range s.indexes {
			steps = append(steps, fmt.Sprintf("CREATE INDEX IF NOT EXISTS %s_%d ON %s %s;", strings.TrimPrefix(s.table, "freshet_internal."), i+1, s.table, definition))
		}
		steps = append(steps, "ANALYZE "+s.table+";")
	}
	return fmt.Sprintf("CREATE FUNCTION %s() RETURNS void\nLANGUAGE plpgsql SET client_min_messages = warning AS %s",
		strings.Replace(c.object("index"), "internal", "private", 1), syntax.QuoteText(block(nil, steps)))
}
