package delta

import (
	"fmt"
	"slices"
	"strings"

	"freshet/rewrite/syntax"
)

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
