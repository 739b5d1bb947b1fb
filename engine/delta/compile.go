// Package delta compiles a query into the SQL program that maintains its result. It does no I/O.
//
// The query is cut into relations. Each can give its present rows, as a common table expression, and its
// delta since the frontier, as signed rows. The program computes the deltas from the sources upwards and
// returns the rows to hide and to add in each table that it keeps. A read lays those over the stored rows;
// a refresh applies them. docs/compiler.md gives the rules and the reasons.
package delta

import (
	"fmt"
	"maps"
	"runtime/debug"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// Query is a stream table's query with the catalog facts that it depends on.
type Query struct {
	ID, Build int
	// SQL is as pg_get_viewdef prints it under an empty search path.
	SQL        string
	SearchPath string
	// View holds the query.
	Table, View string
	Columns     []Column
	// Untracked says why the result can change while no buffer does.
	Untracked string
	// Clocked is set if the query reads the time.
	Clocked                  bool
	Aggregates, SetReturning []string
	// Timescale names the functions that it calls of TimescaleDB.
	Timescale []string
	// Freezes is set if the stored rows of old buckets must stay as they are.
	Freezes   bool
	Relations []Source
}

// Source is a table or view that the query reads, directly or through a view.
type Source struct {
	Schema, Name, Qualified string
	ColumnNames             []string
	// View is the query of a view.
	View string
	// Used are the columns in the buffers, and Indexed the names of those that lead an index.
	Used    []Column
	Indexed []string
	Rows    int64
	Buffer  Buffer
}

// Buffer holds the changes of a table and its children.
type Buffer struct {
	Source  int
	Fenced  bool
	Attnums map[string]int
	// TimeColumn names the column by whose ranges the table is partitioned, if it is.
	TimeColumn string
}

// Planner answers questions about generated SQL, which only Postgres can.
type Planner interface {
	// Describe returns a query's columns, or Postgres's complaint about it.
	Describe(sql string) (columns []Column, complaint string, err error)
	// Estimate returns the number of rows that a query is expected to give.
	Estimate(sql string) (float64, error)
}

// Program is a compiled query.
type Program struct {
	// Setup creates the build's types, state tables and functions.
	Setup []string
	// Refresh is the body of the function that loads the table or applies a delta.
	Refresh string
	// RecomputeReason is set if every change recomputes the whole query.
	RecomputeReason string
	Explanation     []Line
	Shape           Shape
}

// Line is one row of EXPLAIN STREAM TABLE.
type Line struct {
	Part        string `json:"part"`
	Maintenance string `json:"maintenance"`
}

// Compile returns the program for a query. A query without an incremental plan is no error.
func Compile(query Query, planner Planner) (program Program, err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case plannerFailure:
			err = cause.error
		default: // one user's query must not end the process that relays everyone's
			err = fmt.Errorf("internal error in the delta compiler: %v\n%s", cause, debug.Stack())
		}
	}()
	c := &compiler{
		query: query, planner: planner, types: map[string]Column{}, depth: map[string]int{}, subqueries: map[string]*subquery{},
		clocks:  map[string]*pg.Node{},
		indexed: map[string]bool{}, isArray: map[string]bool{}, buckets: map[string]bucket{}, spans: map[string]*span{},
		emitted: emitted{views: map[string]view{}, built: map[string]*relation{}},
	}
	c.definition = query.View
	c.attempt(c.readShape)
	c.attempt(c.readSlicing)
	reason := query.Untracked
	if reason == "" {
		reason = c.attempt(func() { c.maintainResult(c.compileTop()) })
	}
	if reason != "" {
		c.recomputeResult(reason)
	}
	return c.program(reason), nil
}

type compiler struct {
	query   Query
	planner Planner
	counter int
	// Every column has a name of its own, c1, c2 and so on, so expressions need no qualifiers anywhere.
	types map[string]Column
	// depth is the level of subquery nesting at which a column is defined.
	depth      map[string]int
	subqueries map[string]*subquery
	clocks     map[string]*pg.Node
	buckets    map[string]bucket
	// spans has an entry for each scanned column by which its table is partitioned.
	spans map[string]*span
	shape Shape
	// indexed holds the columns of sources that lead an index.
	indexed, isArray map[string]bool
	fetches          []*fetch
	// definition is a FROM item for the query as it was written.
	definition string
	result     *store
	emitted
}

// emitted is what a failed attempt has to take back.
type emitted struct {
	views map[string]view
	// built holds the relations of subqueries by their name, and shared those of FROM items.
	built                      map[string]*relation
	shared                     []sharedBlock
	rowTypes, variables, steps []string
	stores                     []*store
	lines                      []Line
}

// The compiler is a deep recursion whose failures are handled in two places, so it unwinds by panic.
type (
	unsupported    string
	plannerFailure struct{ error }
)

// refuse abandons the innermost attempt.
func refuse(format string, args ...any) {
	panic(unsupported(fmt.Sprintf(format, args...)))
}

// attempt runs compile, and if it is refused undoes it and returns the reason.
func (c *compiler) attempt(compile func()) (reason string) {
	before := c.emitted
	before.views, before.built = maps.Clone(c.views), maps.Clone(c.built)
	defer func() {
		if cause := recover(); cause != nil {
			refusal, ok := cause.(unsupported)
			if !ok {
				panic(cause)
			}
			c.emitted, reason = before, string(refusal)
		}
	}()
	compile()
	return ""
}

func (c *compiler) compileTop() *relation {
	wanted := make([]string, len(c.query.Columns))
	for i := range wanted {
		wanted[i] = c.newName("c")
	}
	rows := c.compileSelect(parseQuery(c.query.SQL), wanted)
	c.simplifyDefinition()
	return rows
}

func (c *compiler) newName(prefix string) string {
	c.counter++
	return fmt.Sprintf("%s%d", prefix, c.counter)
}

// object returns the full name of one of the build's objects.
func (c *compiler) object(name string) string {
	return fmt.Sprintf("freshet_internal.t%d_b%d_%s", c.query.ID, c.query.Build, name)
}

func (c *compiler) explain(part, maintenance string) {
	if line := (Line{part, maintenance}); !slices.Contains(c.lines, line) {
		c.lines = append(c.lines, line)
	}
}
