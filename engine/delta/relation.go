package delta

import (
	"fmt"
	"strings"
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

// constant returns a relation that never changes.
func (c *compiler) constant(columns []string, query string) *relation {
	name := c.define("constant", columns, query)
	return &relation{name: name, columns: columns, index: noIndex, delta: fmt.Sprintf("SELECT *, 0::bigint AS w FROM %s WHERE false", name)}
}
