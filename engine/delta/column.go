package delta

import (
	"fmt"
	"slices"
)

// Column is what the compiler knows of a column's type.
type Column struct {
	Name string
	// Type is the base type with its modifier, and Collate its COLLATE clause or "".
	Type, Collate string
	// Builtin is the type's internal name if it is in pg_catalog.
	Builtin string
	Domain  bool
	// Exact is set if equal values are identical.
	Exact, Hashable bool
	// MaxBytes bounds a value's size in a B-tree, and is 0 if there is no bound or no order.
	MaxBytes int
	// Equal is the type's equality operator.
	Equal string
}

// declare returns column definitions.
func (c *compiler) declare(columns []string) string {
	return each(columns, func(name string) string { return name + " " + c.types[name].Type + c.types[name].Collate })
}

// typedNull returns NULL in a column's type.
func (c *compiler) typedNull(column string) string {
	return "NULL::" + c.types[column].Type + c.types[column].Collate
}

// spelling returns what tells apart the equal values of a column, such as 1.0 and 1.00, or "" if nothing can.
func (c *compiler) spelling(qualifier, column string) string {
	switch t := c.types[column]; {
	case t.Exact:
		return ""
	case t.Builtin == "numeric":
		return "scale(" + qualifier + column + ")"
	}
	return "ROW(" + qualifier + column + `)::text COLLATE "C"`
}

// comparable reports whether a column's own value is part of its image.
func (c *compiler) comparable(column string) bool {
	return c.types[column].Exact || c.types[column].Builtin == "numeric"
}

// image returns expressions that are equal exactly when two rows are stored alike, whatever their types.
func (c *compiler) image(qualifier string, columns []string) string {
	return each(columns, func(name string) string {
		if c.comparable(name) {
			return list(qualifier+name, c.spelling(qualifier, name))
		}
		return c.spelling(qualifier, name)
	})
}

// hashedAsText lists the types without a hash function whose text is immutable.
var hashedAsText = []string{"json", "xml", "point", "line", "lseg", "box", "path", "polygon", "circle", "bit", "varbit", "tsvector", "tsquery"}

// hash returns an indexable number that is equal for equal rows. It only narrows a search; a comparison follows.
func (c *compiler) hash(qualifier string, columns []string) string {
	return c.hashOf(columns, func(name string) string { return qualifier + name })
}

func (c *compiler) hashOf(columns []string, value func(string) string) string {
	return "hash_record_extended(ROW(" + each(columns, func(name string) string {
		if c.types[name].Hashable {
			return value(name)
		} else if slices.Contains(hashedAsText, c.types[name].Builtin) {
			return value(name) + "::text"
		}
		return ""
	}) + "), 0)"
}

// identical returns the condition that a stored row s and a changed row d are stored alike.
func (c *compiler) identical(columns []string) string {
	const a, b = "s.", "d."
	return fmt.Sprintf("%s = %s AND record_eq(ROW(%s), ROW(%s))", c.hash(a, columns), c.hash(b, columns), c.image(a, columns), c.image(b, columns))
}

// sameGroup returns the condition that two rows have equal keys, counting NULLs as equal.
func (c *compiler) sameGroup(a, b string, keys []string) string {
	return fmt.Sprintf("%s = %s AND record_eq(ROW(%s), ROW(%s))", c.hash(a, keys), c.hash(b, keys), qualify(a, keys), qualify(b, keys))
}
