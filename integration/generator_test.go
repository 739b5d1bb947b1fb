package integration

import (
	"fmt"
	"slices"
	"strings"

	"pgregory.net/rapid"
)

// The random schema has few distinct values, so that joins match, groups collide and rows repeat.
type sqlType string

const (
	integer sqlType = "int"
	decimal sqlType = "numeric"
	text    sqlType = "text"
	moment  sqlType = "timestamptz"
)

var (
	sqlTypes = []sqlType{integer, integer, integer, decimal, text, moment}
	literals = map[sqlType][]string{
		integer: {"0", "1", "2", "3", "-1"},
		decimal: {"1", "1.0", "2.50", "-3.125", "'NaN'", "'Infinity'"},
		text:    {"'a'", "'b'", "''", "'A'", `E'x\t\\y\n'`},
		moment:  {"'2026-01-01 10:15+00'", "'2026-01-01 10:45+00'", "'2026-01-02 00:00+03'"},
	}
)

type field struct {
	name string
	kind sqlType
}

// shape is a query or a table, with its columns.
type shape struct {
	sql    string
	fields []field
}

// generator draws random tables, queries and changes. Every query has exactly one right result up to
// the spelling of equal numerics, which the caller evens out.
type generator struct {
	t      *rapid.T
	tables []shape
	names  int
	// clocked lets expressions read the time.
	clocked bool
}

// clock is a value of the time that jumps about from one transaction to the next.
const clock = "(extract(microseconds FROM now())::int % 4)"

func (g *generator) between(low, high int) int { return rapid.IntRange(low, high).Draw(g.t, "") }

func (g *generator) oneIn(n int) bool { return g.roll(n) == n-1 }

// roll is uniform, where rapid's own ranges favour their ends.
func (g *generator) roll(n int) int {
	value := 0
	for range 7 {
		if value *= 2; rapid.Bool().Draw(g.t, "") {
			value++
		}
	}
	return value * n / 128
}

func pick[T any](g *generator, choices ...T) T { return choices[g.roll(len(choices))] }

func (g *generator) name(prefix string) string {
	g.names++
	return fmt.Sprint(prefix, g.names)
}

func (g *generator) literal(kind sqlType) string {
	if g.oneIn(6) {
		return "NULL::" + string(kind)
	}
	return "(" + pick(g, literals[kind]...) + ")::" + string(kind)
}

// schema returns the statements for three tables and an aggregate, and the query of a view named v.
func (g *generator) schema() (tables, view string) {
	statements := []string{"CREATE AGGREGATE parity(int) (SFUNC = int4xor, STYPE = int)"}
	for range 3 {
		table := shape{sql: g.name("t"), fields: []field{{"a", integer}, {"b", integer}, {"c", pick(g, sqlTypes...)}, {"d", pick(g, decimal, text, moment)}}}
		g.tables = append(g.tables, table)
		statements = append(statements, fmt.Sprintf("CREATE TABLE %s (%s)", table.sql, joinEach(table.fields, func(f field) string { return f.name + " " + string(f.kind) })))
		if g.oneIn(2) {
			statements = append(statements, fmt.Sprintf("CREATE INDEX ON %s (a)", table.sql))
		}
		statements = append(statements, g.insert(table, g.roll(9)+1))
	}
	query := g.query(0, nil, nil)
	g.tables = append(g.tables, shape{"v", query.fields})
	return strings.Join(statements, ";\n"), query.sql
}

func joinEach[T any](items []T, render func(T) string) string {
	rendered := make([]string, len(items))
	for i, item := range items {
		rendered[i] = render(item)
	}
	return strings.Join(rendered, ", ")
}

func (g *generator) insert(table shape, rows int) string {
	return "INSERT INTO " + table.sql + " VALUES " + joinEach(make([]int, rows), func(int) string {
		return "(" + joinEach(table.fields, func(f field) string { return g.literal(f.kind) }) + ")"
	})
}

func (g *generator) changes() string {
	g.clocked = false // a failure must be repeatable
	var statements []string
	for range g.between(1, 5) {
		table := pick(g, g.tables[:3]...)
		target := pick(g, table.fields...)
		filter := " WHERE " + g.comparison(table.fields, table.fields)
		statements = append(statements, pick(g,
			g.insert(table, g.between(1, 3)), "INSERT INTO "+table.sql+" SELECT * FROM "+table.sql+filter+" LIMIT 2",
			"UPDATE "+table.sql+" SET "+target.name+" = "+g.value(target.kind, table.fields)+filter,
			"UPDATE "+table.sql+" SET "+target.name+" = "+g.literal(target.kind)+filter,
			"DELETE FROM "+table.sql+filter, "DELETE FROM "+table.sql+" WHERE ctid = (SELECT min(ctid) FROM "+table.sql+")"))
	}
	return strings.Join(statements, ";\n")
}

// column returns a visible column of a type, or else a literal.
func (g *generator) column(kind sqlType, visible []field) string {
	candidates := slices.DeleteFunc(slices.Clone(visible), func(f field) bool { return f.kind != kind })
	if len(candidates) == 0 {
		return g.literal(kind)
	}
	return pick(g, candidates...).name
}

func (g *generator) value(kind sqlType, visible []field) string {
	column := g.column(kind, visible)
	switch g.roll(10) {
	case 6:
		if g.clocked && kind == integer && g.oneIn(3) {
			return "least(" + column + ", " + clock + ")"
		}
	case 7:
		return "coalesce(" + column + ", " + g.literal(kind) + ")"
	case 8:
		return "CASE WHEN " + g.comparison(visible, visible) + " THEN " + column + " END"
	case 9:
		return fmt.Sprintf(map[sqlType]string{
			integer: "((%s + " + g.column(integer, visible) + ") %% 3)", decimal: "(%s * 2)", text: "lower(%s)", moment: "date_trunc('hour', %s)",
		}[kind], column)
	}
	return column
}

func (g *generator) comparison(left, right []field) string {
	if len(left) == 0 {
		return "true"
	}
	f := pick(g, left...)
	switch g.roll(8) {
	case 5:
		return f.name + pick(g, " IS NULL", " IS NOT NULL")
	case 6, 7:
		if g.clocked && f.kind == integer && g.oneIn(2) {
			return f.name + pick(g, " = ", " < ", " >= ") + clock
		}
		return f.name + pick(g, " = ", " <> ", " >= ") + g.literal(f.kind)
	}
	return f.name + pick(g, " = ", " < ", " <> ", " <= ", " IS NOT DISTINCT FROM ") + g.column(f.kind, right)
}

// link returns a condition between two sides, most often an equality.
func (g *generator) link(left, right []field) string {
	condition := g.column(integer, left) + " = " + g.column(integer, right)
	switch g.roll(8) {
	case 5:
		return g.comparison(left, right)
	case 6:
		return condition + " AND " + g.comparison(slices.Concat(left, right), right)
	case 7:
		return "(" + condition + " OR " + g.comparison(left, right) + ")"
	}
	return condition
}

// condition may use subqueries, which may use the visible columns.
func (g *generator) condition(depth int, visible []field) string {
	if depth == 0 || g.oneIn(3) {
		return g.comparison(visible, visible)
	}
	outer := pick(g, visible, visible, nil)
	var test string
	switch f := pick(g, visible...); g.roll(5) {
	case 0, 1:
		test = "EXISTS (" + g.query(depth-1, outer, nil).sql + ")"
	case 2:
		test = f.name + " IN (" + g.query(depth-1, pick(g, nil, outer), []sqlType{f.kind}).sql + ")"
	case 3:
		test = f.name + pick(g, " > ALL (", " <= ANY (", " <> ALL (") + g.query(depth-1, outer, []sqlType{f.kind}).sql + ")"
	default:
		test = f.name + pick(g, " > ", " = ", " <= ") + g.scalar(depth-1, outer, f.kind)
	}
	return pick(g, test, test, "NOT ("+test+")", "("+test+" OR "+g.comparison(visible, visible)+")")
}

func (g *generator) scalar(depth int, outer []field, kind sqlType) string {
	from := g.filtered(depth, outer)
	if g.oneIn(3) {
		return "(SELECT " + g.value(kind, from.fields) + from.sql + " ORDER BY 1 LIMIT 1)"
	}
	return "(SELECT " + g.aggregate(kind, from.fields) + from.sql + ")"
}

func (g *generator) aggregate(kind sqlType, visible []field) string {
	value, number := g.value(kind, visible), g.value(integer, visible)
	call := pick(g, append([]string{"min(" + value + ")", "max(" + value + ")"}, map[sqlType][]string{
		integer: {
			"count(*)", "count(*)", "count(" + pick(g, visible...).name + ")", "sum(" + value + ")", "sum(" + value + "::bigint)", "count(DISTINCT " + value + ")",
			"bool_and(" + value + " > 0)", "bit_or(" + value + ")", "parity(" + value + ")", "percentile_disc(0.5) WITHIN GROUP (ORDER BY " + value + ")",
		},
		decimal: {"sum(" + value + ")", "avg(" + value + ")", "avg(" + number + ")", "sum(" + number + "::float8)", "avg(" + number + "::float4)", "var_pop(" + number + ")"},
		text:    {"string_agg(" + value + ", ',' ORDER BY " + value + ")", "array_agg(" + number + " ORDER BY " + number + ")", "json_agg(" + number + " ORDER BY " + number + ")"},
	}[kind]...)...)
	if g.oneIn(5) {
		call += " FILTER (WHERE " + g.comparison(visible, visible) + ")"
	}
	if kind == decimal {
		return "round((" + call + ")::numeric, 6)"
	}
	return "(" + call + ")::" + string(kind)
}

// item returns a FROM item. A lateral one may use the columns before it.
func (g *generator) item(depth int, before []field) shape {
	source := pick(g, g.tables...)
	switch choice := g.roll(12); {
	case choice >= 8 && choice < 11 && depth > 0:
		source = g.query(depth-1, before, nil)
		source.sql = "LATERAL (" + source.sql + ")"
	case choice == 11 && depth > 0 && g.oneIn(4):
		source = shape{fmt.Sprintf("(WITH RECURSIVE r (n) AS (SELECT a FROM %s UNION SELECT b FROM r JOIN %s ON a = n) TABLE r)",
			g.tables[0].sql, pick(g, g.tables[:3]...).sql), []field{{"", integer}}}
	case choice == 7 && g.oneIn(2):
		left, right := pick(g, g.tables[:3]...), pick(g, g.tables[:3]...)
		kind := pick(g, " JOIN ", " LEFT JOIN ", " RIGHT JOIN ", " FULL JOIN ")
		source = shape{"(SELECT * FROM " + left.sql + " l" + pick(g, kind+right.sql+" r (a, e, f, g) USING (a)", " NATURAL"+kind+right.sql+" r (a, e, f, g)") + ")",
			slices.Concat(left.fields, right.fields[1:])}
	case choice == 11:
		source = shape{"generate_series(0, " + g.column(integer, before) + " % 3)", []field{{"", integer}}}
	}
	alias := g.name("s")
	item := shape{}
	for _, f := range source.fields {
		item.fields = append(item.fields, field{g.name("f"), f.kind})
	}
	item.sql = source.sql + " " + alias + " (" + joinEach(item.fields, func(f field) string { return f.name }) + ")"
	return item
}

// filtered returns a FROM and a WHERE clause.
func (g *generator) filtered(depth int, outer []field) shape {
	from := g.item(depth, pick(g, nil, nil, nil, outer))
	for range pick(g, 0, 0, 1, 1, 2) {
		kind := pick(g, " JOIN ", " JOIN ", " JOIN ", " LEFT JOIN ", " LEFT JOIN ", " RIGHT JOIN ", " FULL JOIN ")
		var before []field
		if (kind == " JOIN " || kind == " LEFT JOIN ") && g.oneIn(2) {
			before = from.fields
		}
		next := g.item(depth, before)
		on := g.link(from.fields, next.fields)
		if kind == " FULL JOIN " {
			on = g.column(integer, from.fields) + " = " + g.column(integer, next.fields)
		}
		from = shape{from.sql + kind + next.sql + " ON " + on, slices.Concat(from.fields, next.fields)}
	}
	conditions := []string{"true"}
	if len(outer) > 0 {
		conditions = []string{g.link(outer, from.fields)}
	}
	for range pick(g, 0, 0, 1, 1, 2) {
		conditions = append(conditions, g.condition(depth, slices.Concat(from.fields, pick(g, nil, nil, outer))))
	}
	return shape{" FROM " + from.sql + " WHERE " + strings.Join(conditions, " AND "), from.fields}
}

// query returns a query with columns of the given types, or of any.
func (g *generator) query(depth int, outer []field, kinds []sqlType) shape {
	if kinds == nil {
		kinds = []sqlType{integer}
		for range g.roll(3) {
			kinds = append(kinds, pick(g, sqlTypes...))
		}
	}
	var result shape
	for _, kind := range kinds {
		result.fields = append(result.fields, field{g.name("f"), kind})
	}
	positions := joinEach(result.fields, func(f field) string { return f.name })
	switch choice := g.roll(16); {
	case choice >= 14 && depth > 0:
		operator := pick(g, " UNION ALL ", " UNION ALL ", " UNION ", " INTERSECT ", " INTERSECT ALL ", " EXCEPT ", " EXCEPT ALL ")
		result.sql = "SELECT * FROM ((" + g.query(depth-1, outer, kinds).sql + ")" + operator + "(" + g.query(depth-1, outer, kinds).sql + ")) u (" + positions + ")"
	case choice == 13 && depth > 0:
		name := g.name("w")
		result.sql = fmt.Sprintf("WITH %[1]s (%[2]s) AS (%[3]s) SELECT * FROM %[1]s WHERE %[4]s > (SELECT min(%[4]s) FROM %[1]s)",
			name, positions, g.query(depth-1, nil, kinds).sql, result.fields[0].name)
	default:
		result.sql = g.plainQuery(depth, outer, result.fields)
	}
	if g.oneIn(8) {
		result.sql += " ORDER BY " + joinEach(result.fields, func(f field) string { return f.name + pick(g, "", " DESC", " NULLS FIRST") }) +
			pick(g, " LIMIT 3", " LIMIT 2 OFFSET 1", " OFFSET 2", " FETCH FIRST 2 ROWS WITH TIES")
	}
	return result
}

func (g *generator) plainQuery(depth int, outer, fields []field) string {
	from := g.filtered(depth, outer)
	selectList := func(value func(sqlType) string) string {
		return joinEach(fields, func(f field) string { return value(f.kind) + " AS " + f.name })
	}
	plain := func(kind sqlType) string { return g.value(kind, from.fields) }
	switch g.roll(12) {
	case 3:
		if g.oneIn(2) {
			return "SELECT " + selectList(func(kind sqlType) string { return "unnest(ARRAY[" + plain(kind) + ", " + plain(kind) + "])" }) + from.sql
		}
	case 4:
		return "SELECT DISTINCT " + selectList(plain) + from.sql
	case 5:
		return fmt.Sprintf("SELECT * FROM (SELECT DISTINCT ON (1) %s%s ORDER BY %s) d", selectList(plain), from.sql, joinEach(fields, func(f field) string { return f.name }))
	case 6:
		return "SELECT " + selectList(func(kind sqlType) string { return g.windowed(kind, from.fields) }) + from.sql
	case 7:
		if depth > 0 {
			return "SELECT " + selectList(func(kind sqlType) string {
				return pick(g, plain(kind), g.scalar(depth-1, pick(g, from.fields, from.fields, nil), kind))
			}) + from.sql
		}
	case 8, 9, 10, 11:
		return g.grouped(depth, from, selectList)
	}
	return "SELECT " + selectList(plain) + from.sql
}

func (g *generator) windowed(kind sqlType, visible []field) string {
	over := " OVER (" + pick(g, "", "PARTITION BY "+g.value(pick(g, sqlTypes...), visible), "PARTITION BY "+g.column(integer, visible)) +
		" ORDER BY " + pick(g, visible...).name + ")"
	if kind == integer {
		return "(" + pick(g, "rank()", "count(*)", "sum("+g.value(kind, visible)+")") + over + ")::int"
	}
	return pick(g, g.value(kind, visible), "max("+g.value(kind, visible)+")"+over)
}

func (g *generator) grouped(depth int, from shape, selectList func(func(sqlType) string) string) string {
	var keys, bare []field
	for range g.roll(3) {
		key := pick(g, from.fields...)
		if g.oneIn(4) {
			key.name = "coalesce(" + key.name + ", " + g.literal(key.kind) + ")"
		} else {
			bare = append(bare, key)
		}
		keys = append(keys, key)
	}
	query := "SELECT " + selectList(func(kind sqlType) string {
		return pick(g, g.column(kind, keys), g.aggregate(kind, from.fields))
	}) + from.sql + " GROUP BY "
	if grouping := joinEach(keys, func(f field) string { return f.name }); len(keys) == 0 {
		query += "()"
	} else {
		query += pick(g, grouping, grouping, grouping, grouping, "ROLLUP ("+grouping+")", "CUBE ("+grouping+")", "GROUPING SETS (("+grouping+"), ())")
	}
	switch choice := g.roll(6); {
	case choice == 4:
		query += " HAVING " + g.aggregate(integer, from.fields) + pick(g, " > 1", " <= 1")
	case choice == 5 && depth > 0:
		query += " HAVING " + g.aggregate(integer, from.fields) + " >= " + g.scalar(depth-1, bare, integer)
	}
	return query
}
