package delta

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/rewrite/syntax"
)

// relation is a compiled part of the query. It is never changed once made.
type relation struct {
	// name is the common table expression of its present rows.
	name    string
	columns []string
	// delta is a query for its changes since the frontier: the columns and a weight w.
	delta string
	// changed holds conditions, one of which is true whenever the delta has rows.
	changed []string
	// held is the array variable that holds the delta netted, if there is one.
	held string
	// ready is set if the delta is read straight from variables and has little to cancel.
	ready bool
	// unsound is set if the delta may hold pairs of rows that cancel and never existed.
	// Expressions that can fail must not see those.
	unsound bool
	// costly is set if some of its present rows cannot be had without computing them all.
	costly bool
	// grouped is set if its rows are those of a folded GROUP BY.
	grouped bool
	// index says that the present rows will be searched by some of its columns together.
	index func(columns []string)
	// store is set if the present rows are those of a state table.
	store *store
	// source names the present rows of the one table that it filters or projects.
	source string
	// fetch is set if the delta comes straight from the buffers.
	fetch *fetch
}

func (r *relation) condition() string {
	if len(r.changed) == 0 {
		return "false"
	}
	return strings.Join(r.changed, " OR ")
}

// deltaRows returns the delta as a FROM item.
func (r *relation) deltaRows(alias string) string {
	return "(" + indent(r.delta) + ") " + alias
}

// searchBy asks for an index on those of some columns that the relation has.
func (r *relation) searchBy(columns []string) {
	if own := among(columns, r.columns); len(own) > 0 {
		r.index(own)
	}
}

func noIndex([]string) {}

// view is the definition of a common table expression.
type view struct {
	sql string
	// load and stored are set for a state table: its rows computed from nothing, and as of the frontier.
	load, stored string
	// copied is set if the state table only copies rows of a source. A load then reads the source, which has statistics and indexes.
	copied bool
}

// atFrontier defines a relation's rows as of the frontier, and returns "" if they rest on a source's rows,
// which Postgres gives only as of now.
func (c *compiler) atFrontier(name string) string {
	v, known := c.views[name], !strings.HasPrefix(name, "source_")
	former := v.stored
	if former == "" {
		former = c.renameViews(v.sql, func(inner string) string {
			inner = c.atFrontier(inner)
			known = known && inner != ""
			return inner
		})
	}
	if !known {
		return ""
	}
	return c.define("former", nil, former)
}

// define names a query for the present rows of a relation, and learns the types of its columns.
func (c *compiler) define(kind string, columns []string, query string) string {
	name := c.newName(kind + "_")
	c.views[name] = view{sql: query}
	if slices.ContainsFunc(columns, func(column string) bool { return c.types[column].Type == "" }) {
		c.views[name] = view{sql: c.withBaseTypes(columns, query)}
	}
	return name
}

// withBaseTypes learns a query's types and returns it with domains cast away.
func (c *compiler) withBaseTypes(columns []string, query string) string {
	described := c.describe(query)
	for i, column := range columns {
		if c.types[column].Type == "" { // a source's column keeps its name
			c.types[column] = described[i]
		}
	}
	if !slices.ContainsFunc(described, func(column Column) bool { return column.Domain }) {
		return query
	}
	return fmt.Sprintf("SELECT %s FROM (%s) q", each(columns, func(column string) string {
		return column + "::" + c.types[column].Type + " AS " + column
	}), indent(query))
}

func (c *compiler) describe(query string) []Column {
	columns, complaint, err := c.planner.Describe(c.complete(query, planning))
	if err != nil {
		panic(plannerFailure{err})
	} else if complaint != "" {
		refuse("a part of it cannot stand alone (%s)", complaint)
	}
	return columns
}

func (c *compiler) estimate(query string) float64 {
	rows, err := c.planner.Estimate(c.complete(query, planning))
	if err != nil {
		panic(plannerFailure{err})
	}
	return rows
}

// mode says where a statement takes the rows of state tables from.
type mode int

const (
	// maintaining reads the table with the program's changes laid over it.
	maintaining mode = iota
	// planning and loading compute the rows; loading does so once.
	planning
	loading
)

// renameViews returns a text with each name of a common table expression replaced.
func (c *compiler) renameViews(text string, rename func(string) string) string {
	var renamed strings.Builder
	scanner, copied := syntax.Scanner{SQL: []byte(text)}, 0
	for token := scanner.Next(); token.Kind != syntax.End; token = scanner.Next() {
		if _, defined := c.views[string(token.Text)]; defined && !strings.HasSuffix(text[:token.Start], ".") {
			renamed.WriteString(text[copied:token.Start] + rename(string(token.Text)))
			copied = token.End()
		}
	}
	return renamed.String() + text[copied:]
}

// definitions returns the common table expressions that a text needs, each after those that it needs itself.
func (c *compiler) definitions(text string, m mode, seen map[string]bool) []string {
	var found []string
	c.renameViews(text, func(name string) string {
		if seen[name] {
			return name
		}
		v := c.views[name]
		seen[name] = true
		materialized := "NOT MATERIALIZED"
		if v.load != "" && m != maintaining {
			if v.sql = v.load; m == loading && !v.copied {
				materialized = "MATERIALIZED"
			}
		}
		found = append(append(found, c.definitions(v.sql, m, seen)...), fmt.Sprintf("%s AS %s (%s)", name, materialized, indent(v.sql)))
		return name
	})
	return found
}

// complete puts a query's definitions in front of it.
func (c *compiler) complete(query string, m mode) string {
	definitions := c.definitions(query, m, map[string]bool{})
	if len(definitions) == 0 {
		return query
	}
	if rest, hasWith := strings.CutPrefix(query, "WITH "); hasWith {
		return "WITH " + strings.Join(definitions, ",\n") + ",\n" + rest
	}
	return "WITH " + strings.Join(definitions, ",\n") + "\n" + query
}

// constant returns a relation that never changes.
func (c *compiler) constant(columns []string, query string) *relation {
	name := c.define("constant", columns, query)
	return &relation{name: name, columns: columns, index: noIndex, delta: fmt.Sprintf("SELECT *, 0::bigint AS w FROM %s WHERE false", name)}
}

// output is a column that an expression computes.
type output struct {
	name       string
	expression *pg.Node
}

func passThrough(columns []string) []output {
	return mapped(columns, func(name string) output { return output{name, columnRef(name)} })
}

func namesOf(outputs []output) []string {
	return mapped(outputs, func(o output) string { return o.name })
}

func expressionsOf(outputs []output) []*pg.Node {
	return mapped(outputs, func(o output) *pg.Node { return o.expression })
}

func targetList(outputs []output) string {
	return each(outputs, func(o output) string {
		if text := sql(o.expression); text != o.name {
			return text + " AS " + o.name
		}
		return o.name
	})
}

// project filters and projects by expressions that read nothing but the row.
func (c *compiler) project(input *relation, conjuncts []*pg.Node, outputs []output) *relation {
	input, conjuncts = c.pushDown(input, conjuncts, references(expressionsOf(outputs)...))
	columns, targets, filter := namesOf(outputs), targetList(outputs), where(conjunction(conjuncts))
	if filter == "" && targets == list(input.columns...) {
		return input
	}
	computes := filter != ""
	origin := map[string]string{}
	for _, o := range outputs {
		if origin[o.name] = columnName(o.expression); origin[o.name] == "" {
			computes = true
		} else if c.types[o.name].Type == "" {
			c.types[o.name] = c.types[origin[o.name]]
		}
	}
	if computes && input.unsound {
		input = c.hold(input)
	}
	return &relation{
		name: c.define("project", columns, "SELECT "+targets+"\nFROM "+input.name+filter), columns: columns,
		delta:   "SELECT " + list(targets, "w") + "\nFROM " + input.deltaRows("d") + filter,
		changed: input.changed, unsound: input.unsound,
		// A filter may leave few of many groups, and the changed ones of those have no index.
		costly: input.costly || input.grouped && filter != "", grouped: input.grouped, source: input.source,
		ready: (input.ready || input.held != "") && filter == "" && len(columns) >= len(input.columns),
		index: func(columns []string) {
			input.searchBy(mapped(columns, func(name string) string { return origin[name] }))
		},
	}
}

// narrow keeps only some of a relation's columns.
func (c *compiler) narrow(input *relation, needed []string) *relation {
	return c.project(input, nil, passThrough(among(input.columns, needed)))
}

// unionAll appends relations column by column.
func (c *compiler) unionAll(columns []string, arms ...*relation) *relation {
	all := &relation{columns: columns}
	var rows, deltas []string
	for _, arm := range arms {
		rows = append(rows, "SELECT * FROM "+arm.name)
		deltas = append(deltas, "SELECT * FROM "+arm.deltaRows("d"))
		all.changed, all.unsound, all.costly = union(all.changed, arm.changed), all.unsound || arm.unsound, all.costly || arm.costly
	}
	all.name = c.define("union", columns, fmt.Sprintf("SELECT * FROM (%s) u%s", indent(strings.Join(rows, "\nUNION ALL ")), aliases(columns)))
	all.delta = fmt.Sprintf("SELECT * FROM (%s) u (%s)", indent(strings.Join(deltas, "\nUNION ALL ")), list(list(columns...), "w"))
	all.index = func(searched []string) {
		for _, arm := range arms {
			arm.index(mapped(searched, func(name string) string { return arm.columns[slices.Index(columns, name)] }))
		}
	}
	return all
}

// aliases returns a column alias list.
func aliases(columns []string) string {
	if len(columns) == 0 {
		return ""
	}
	return " (" + list(columns...) + ")"
}
