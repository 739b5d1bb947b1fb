package delta

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"freshet/rewrite/syntax"
)

// A statement is planned afresh when its arrays hold more rows than these. A cached plan expects a few rows
// and reaches for indexes, which is sound for thousands. But in a subquery, or laid over a state table, an
// array may be scanned once for each row of another.
const (
	largeIfScannedOnce = 20_000
	largeIfRescanned   = 1000
)

// indent sets multi-line SQL off inside parentheses. Line breaks inside literals and names stay as they are.
func indent(text string) string {
	if !strings.Contains(text, "\n") {
		return text
	}
	return "\n    " + shift(text)
}

func shift(text string) string {
	var shifted strings.Builder
	scanner, copied := syntax.Scanner{SQL: []byte(text)}, 0
	for token := scanner.Next(); token.Kind != syntax.End; token = scanner.Next() {
		shifted.WriteString(strings.ReplaceAll(text[copied:token.Start], "\n", "\n    "))
		shifted.Write(token.Text)
		copied = token.End()
	}
	return shifted.String()
}

// rowType declares a composite type of some columns and a weight.
func (c *compiler) rowType(columns []string) string {
	name := c.object(c.newName("row"))
	c.rowTypes = append(c.rowTypes, fmt.Sprintf("CREATE TYPE %s AS (%s)", name, list(c.declare(columns), "w bigint")))
	return name
}

// array is a variable of the program. It is NULL when it has no rows.
type array struct{ name, element string }

func (c *compiler) newArray(prefix, element string) array {
	a := array{c.newName(prefix), element}
	c.isArray[a.name] = true
	c.variables = append(c.variables, a.name+" "+element+"[];")
	return a
}

func (a array) filled() string { return a.name + " IS NOT NULL" }

func (a array) rows() string { return "unnest(" + a.name + ")" }

// gather returns the aggregate that collects values into the array's type.
func (a array) gather(values string) string {
	if a.element == "tid" {
		return "array_agg(" + values + ")"
	}
	return "array_agg(ROW(" + values + ")::" + a.element + ")"
}

// collect returns the step that sets an array to the rows of a query.
func (c *compiler) collect(into array, query string) string {
	return c.into(fmt.Sprintf("SELECT %s FROM (%s) q", into.gather("q.*"), indent(query)), into)
}

// extend returns the step that appends the rows of a query to an array.
func (c *compiler) extend(into array, query string) string {
	return c.into(fmt.Sprintf("SELECT %s || %s FROM (%s) q", into.name, into.gather("q.*"), indent(query)), into)
}

// into returns the step that runs a query of one row and keeps its arrays.
func (c *compiler) into(query string, arrays ...array) string {
	statement, large := c.complete(query, maintaining), largeIfRescanned
	if !strings.Contains(statement, "EXISTS") && !strings.Contains(statement, "OFFSET 0") {
		large = largeIfScannedOnce
	}
	var sizes []string
	for _, scan := range arrayScan.FindAllStringSubmatch(statement, -1) {
		if c.isArray[scan[1]] {
			sizes = union(sizes, []string{"coalesce(cardinality(" + scan[1] + "), 0)"})
		}
	}
	return fmt.Sprintf("setting := freshet_internal.plan_afresh(%s > %d);\n%s\nINTO %s;",
		cmp.Or(strings.Join(sizes, " + "), "0"), large, statement, each(arrays, func(a array) string { return a.name }))
}

var arrayScan = regexp.MustCompile(`unnest\((\w+)\)`)

// byIndex wraps a step that searches one of our own indexes. A plan cached while the table was small would scan it.
func byIndex(step string) string {
	return "setting := freshet_internal.allow_scans('off');\n" + step + "\nsetting := freshet_internal.allow_scans('on');"
}

func when(condition string, steps ...string) string {
	return fmt.Sprintf("IF %s THEN\n    %s\nEND IF;", condition, shift(joinText(steps, "\n")))
}

func (c *compiler) emit(condition string, steps ...string) {
	c.steps = append(c.steps, when(condition, steps...))
}

// heldIn returns a relation whose delta is in an array of its columns and a weight.
func heldIn(rows relation, delta array) *relation {
	rows.delta, rows.changed = fmt.Sprintf("SELECT %s FROM %s", list(list(rows.columns...), "w"), delta.rows()), []string{delta.filled()}
	return &rows
}

// netted returns the query that sums the weights of identical rows, and keeps those that pass a condition.
func (c *compiler) netted(columns []string, from, extra, having string) string {
	targets := each(columns, func(column string) string {
		if c.comparable(column) {
			return column
		}
		return "freshet_internal.any_of(" + column + ") AS " + column
	})
	return fmt.Sprintf("SELECT %s\nFROM %s%s\nHAVING %s", list(targets, "sum(w::int) AS w", extra), from, clause("GROUP BY", c.image("d.", columns)), having)
}

// repeated returns a FROM item with each row as often as its weight, if that is positive.
func repeated(from string) string {
	return "(SELECT *, generate_series(1, w) FROM " + from + " WHERE w > 0) r"
}

// hold nets a relation's delta and keeps it in a variable, for use more than once.
func (c *compiler) hold(input *relation) *relation {
	if input.held != "" {
		return input
	}
	delta := c.newArray("delta", c.rowType(input.columns))
	held := heldIn(*input, delta)
	held.held, held.unsound = delta.name, false
	if len(input.changed) == 0 {
		held.changed = nil
	} else {
		c.emit(input.condition(), c.collect(delta, c.netted(input.columns, input.deltaRows("d"), "", "sum(w::int) <> 0")))
	}
	return held
}
