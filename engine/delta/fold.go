package delta

import (
	"fmt"
	"regexp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// foldable lists the built-in aggregates that can be kept from partial results.
var foldable = []string{"count", "sum", "avg", "min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or"}

func canFold(node *pg.Node) bool {
	call := node.GetFuncCall()
	return len(call.GetFuncname()) == 1 && slices.Contains(foldable, functionName(call)) && !call.AggDistinct && call.AggOrder == nil
}

// foldArgument returns the one value that a foldable call needs from each row, or nil for count(*).
func foldArgument(call *pg.FuncCall) *pg.Node {
	var value, filter string
	if len(call.Args) > 0 {
		value = sql(call.Args[0])
	}
	if call.AggFilter != nil {
		filter = sql(call.AggFilter)
	}
	switch {
	case value == "" && filter == "":
		return nil
	case value == "":
		value = "true"
	case functionName(call) == "count" && columnName(call.Args[0]) == "":
		value = fmt.Sprintf("NULLIF(%s IS DISTINCT FROM NULL, false)", value) // a record could not be stored
	}
	if filter != "" {
		value = fmt.Sprintf("CASE WHEN %s THEN %s END", filter, value)
	}
	return parseExpression(value)
}

// folder works out the state behind a GROUP BY's aggregates.
//
// A group has one state row for each combination of its variants: values that decide how the result is
// spelled, such as a numeric's scale, or that cannot be subtracted, such as NaN. A variant's row goes away
// with its last input row, and takes its influence with it.
type folder struct {
	*compiler
	variants []variant
	parts    []part
	// alarms tell when a deletion cannot be undone, so that the group has to be read again.
	alarms []alarm
}

type variant struct{ name, expression string }

// part is a state column: how it is computed from rows, from signed rows, and from several of itself.
type part struct{ name, load, change, merge string }

// alarm is a value computed like a part but not stored, and the condition on it after merging.
type alarm struct {
	part
	condition string
}

func (f *folder) variant(expression string) string {
	if i := slices.IndexFunc(f.variants, func(v variant) bool { return v.expression == expression }); i >= 0 {
		return f.variants[i].name
	}
	f.variants = append(f.variants, variant{f.newName("c"), expression})
	return f.variants[len(f.variants)-1].name
}

func (f *folder) part(load, change, merge string) string {
	if i := slices.IndexFunc(f.parts, func(p part) bool { return p.load == load }); i >= 0 {
		return f.parts[i].name
	}
	f.parts = append(f.parts, part{f.newName("c"), load, change, merge})
	return f.parts[len(f.parts)-1].name
}

// alarm adds one. condition has a verb for its name.
func (f *folder) alarm(change, merge, condition string) {
	if !slices.ContainsFunc(f.alarms, func(a alarm) bool { return a.change == change }) {
		name := f.newName("c")
		f.alarms = append(f.alarms, alarm{part{name: name, change: change, merge: merge}, fmt.Sprintf(condition, merge+"("+name+")")})
	}
}

func (f *folder) rowCount() string { return f.part("count(*)", "sum(w::int)", "sum") }

func (f *folder) valueCount(x string) string {
	return f.part("count("+x+")", "coalesce(sum(w::int) FILTER (WHERE "+x+" IS DISTINCT FROM NULL), 0)", "sum")
}

// insertOnly keeps an aggregate that takes new rows but cannot give old ones back.
func (f *folder) insertOnly(function, x string) string {
	f.alarm("bool_or(w < 0 AND "+x+" IS NOT NULL)", "bool_or", "%s")
	change := function + "(" + x + ") FILTER (WHERE w > 0)"
	if function == "sum" {
		change = "sum(" + x + " * w) FILTER (WHERE w > 0)"
	}
	return f.part(function+"("+x+")", change, function)
}

// gatherer writes an aggregate over a group's state rows. ordered asks for a result that is the same each time.
type gatherer func(function, value string, ordered bool) string

// fold adds the state for one call on column x, and returns how to get its result.
func (f *folder) fold(function, x string) func(gatherer) string {
	switch function {
	case "count":
		counted := f.rowCount()
		if x != "" {
			counted = f.valueCount(x)
		}
		return func(gather gatherer) string { return "coalesce(" + gather("sum", counted, false) + ", 0)::bigint" }
	case "min", "max":
		extreme := f.part(function+"("+x+")", function+"("+x+") FILTER (WHERE w > 0)", function)
		f.alarm(function+"("+x+") FILTER (WHERE w < 0)", function, fmt.Sprintf("%%[1]s IS DISTINCT FROM NULL AND %s(ROW(%%[1]s), ROW(%s(%s)))",
			map[string]string{"min": "record_le", "max": "record_ge"}[function], function, extreme))
		return func(gather gatherer) string { return gather(function, extreme, !f.types[x].Exact) }
	case "bool_and", "bool_or", "every":
		value := f.variant(x)
		return func(gather gatherer) string { return gather(function, value, false) }
	case "bit_and", "bit_or":
		bits := f.insertOnly(function, x)
		return func(gather gatherer) string { return gather(function, bits, false) }
	}
	return f.foldSum(function == "avg", x)
}

// numericScale matches the types whose sums stay far below the largest precision.
var numericScale = regexp.MustCompile(`^numeric\(\d\d?,(\d+)\)$`)

func (f *folder) foldSum(average bool, x string) func(gatherer) string {
	t, counted, resultType := f.types[x], f.valueCount(x), ""
	var total func(gatherer) string
	signed := "sum(" + x + " * w)"
	if t.Builtin == "numeric" || t.Builtin == "int8" {
		// Multiplying numerics is slow, and nearly every weight is 1 or -1.
		signed = fmt.Sprintf("sum(CASE w WHEN 1 THEN %[1]s WHEN -1 THEN -%[1]s ELSE %[1]s * w END)", x+"::numeric")
	}
	exact := func(cast string) {
		sum := f.part("sum("+x+")", signed, "sum")
		total = func(gather gatherer) string { return gather("sum", sum, false) + cast }
	}
	switch {
	case t.Builtin == "int2" || t.Builtin == "int4":
		if exact("::bigint"); average {
			exact("::numeric")
		}
	case t.Builtin == "int8":
		exact("")
	case t.Builtin == "numeric" && t.Exact:
		exact("")
		// The sum has the argument's scale. Saying so spares whatever is built on it a variant.
		if scale := numericScale.FindStringSubmatch(t.Type); scale != nil {
			resultType = "::numeric(1000," + scale[1] + ")"
		}
		f.alarm(signed+" = 'NaN'", "bool_or", "%s")
	case t.Builtin == "numeric":
		// The variant is the scale, or the value itself if that is NaN or infinite.
		kind, sum := f.variant(fmt.Sprintf("coalesce(scale(%[1]s)::float8, %[1]s::float8)", x)), f.part("sum("+x+")", signed, "sum")
		total = func(gather gatherer) string {
			return gather("sum", fmt.Sprintf("CASE WHEN %[1]s BETWEEN 0 AND 1e9 THEN %[2]s ELSE %[1]s::numeric END", kind, sum), false)
		}
	default:
		// Subtracting floats would drift, and intervals can be infinite.
		value, cast := x, "::"+t.Builtin
		if average && t.Builtin == "float4" {
			value, cast = x+"::float8", ""
		}
		sum := f.insertOnly("sum", value)
		total = func(gather gatherer) string { return gather("sum", sum, true) + cast }
	}
	return func(gather gatherer) string {
		count := gather("sum", counted, false) + "::bigint"
		if average {
			return fmt.Sprintf("%s / nullif(%s, 0)", total(gather), count)
		}
		return fmt.Sprintf("CASE WHEN %s > 0 THEN %s END%s", count, total(gather), resultType)
	}
}
