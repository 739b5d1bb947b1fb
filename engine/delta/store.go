package delta

import (
	"fmt"
	"slices"
)

// store is a table that the program keeps: a state table, or the stream table itself.
type store struct {
	// name is the common table expression of its rows with the program's changes laid over them.
	name, table string
	columns     []string
	// rows is a FROM item for its stored rows and their ctid, under the compiler's column names.
	rows string
	// hide and add are the program's changes to it.
	hide, add array
	// paired is set if hide mostly lists the earlier version of each added row in its place, or NULL.
	paired  bool
	indexes []string
}

// newStore declares a state table that starts as the rows of a query.
func (c *compiler) newStore(columns []string, load string) *store {
	c.describe(load)
	name := c.define("state", columns, load)
	s := &store{name: name, table: c.object(name), columns: columns, rows: c.object(name)}
	s.hide, s.add = c.newArray("hide", "tid"), c.newArray("add", s.table)
	// As in a client's read, this shape keeps the table's indexes in use. The inner SELECT hides the
	// array's size, so that NOT IN is always hashed.
	c.views[name] = view{load: c.views[name].sql, stored: "SELECT * FROM " + s.table, sql: fmt.Sprintf(
		"SELECT %[1]s\nFROM (SELECT %[2]s FROM %[3]s\n      UNION ALL (SELECT %[4]s FROM %[5]s OFFSET 0)) u\n"+
			"WHERE ctid IS NULL OR ctid NOT IN (SELECT unnest((SELECT array_remove(%[6]s, NULL))))",
		list(columns...), list("ctid", list(columns...)), s.table, list("NULL::tid", list(columns...)), s.add.rows(), s.hide.name)}
	c.stores = append(c.stores, s)
	return s
}

func (s *store) addIndex(definition string) {
	if !slices.Contains(s.indexes, definition) {
		s.indexes = append(s.indexes, definition)
	}
}

func (c *compiler) indexByHash(s *store, columns []string) {
	s.addIndex("(" + c.hash("", columns) + ")")
}

// These keep an index entry within a B-tree page and within what Postgres allows.
const (
	maxKeyBytes   = 2400
	maxKeyColumns = 32
)

// fitting returns how many leading columns are sure to fit in a B-tree.
func (c *compiler) fitting(columns []string) int {
	bytes := 0
	for i, column := range columns {
		if bytes += c.types[column].MaxBytes; c.types[column].MaxBytes == 0 || bytes > maxKeyBytes || i == maxKeyColumns {
			return i
		}
	}
	return len(columns)
}

// present returns the relation of a store's rows, as yet without a delta.
func (c *compiler) present(s *store) relation {
	return relation{name: s.name, columns: s.columns, store: s, index: func(columns []string) {
		short, long := split(columns, func(column string) bool { return c.fitting([]string{column}) == 1 })
		if len(short) > 0 {
			s.addIndex("(" + list(short[:c.fitting(short)]...) + ")")
		}
		for _, column := range long {
			if t := c.types[column]; t.Builtin == "text" && t.Exact {
				s.addIndex("USING spgist (" + column + ")") // unlike a B-tree it takes long values, and unlike a hash index many equal ones
			} else if t.Hashable {
				s.addIndex("USING hash (" + column + ")")
			}
		}
	}}
}

// replaced returns the relation of a store whose hidden rows are in gone.
func (c *compiler) replaced(s *store, gone array) *relation {
	rows := c.present(s)
	rows.delta = fmt.Sprintf("SELECT *, -1::bigint AS w FROM %s\nUNION ALL SELECT *, 1 FROM %s", gone.rows(), s.add.rows())
	rows.changed = []string{gone.filled(), s.add.filled()}
	return &rows
}

// stored keeps a relation's rows in a state table.
func (c *compiler) stored(input *relation) *relation {
	if input.store != nil {
		return input
	}
	input = c.hold(input)
	s := c.newStore(input.columns, "SELECT * FROM "+input.name)
	c.indexByHash(s, s.columns)
	c.absorb(input, s)
	rows := c.present(s)
	rows.delta, rows.changed, rows.held = input.delta, input.changed, input.held
	return &rows
}

// searchable returns the relation in a form whose present rows can be searched cheaply.
func (c *compiler) searchable(input *relation) *relation {
	if input.costly {
		return c.stored(input)
	}
	if input.source != "" && input.source != input.name {
		kept, all := c.estimate("SELECT FROM "+input.name), c.estimate("SELECT FROM "+input.source)
		if all >= minCopiedFrom && kept <= min(all*maxCopiedShare, maxCopiedRows) {
			c.explain("selective filter", "the rows that pass are stored, so that a search does not fetch the others")
			rows := c.stored(input)
			v := c.views[rows.name]
			v.copied = true
			c.views[rows.name] = v
			return rows
		}
	}
	return input
}

// These say when the rows that pass a filter are few enough to be worth a copy.
const (
	minCopiedFrom  = 1000
	maxCopiedShare = 0.25
	maxCopiedRows  = 250_000
)

// absorb turns a held delta into the rows that a store must hide and add.
func (c *compiler) absorb(input *relation, s *store) {
	c.emit(input.condition(), "setting := freshet_internal.plan_afresh(false);", byIndex(fmt.Sprintf(`SELECT (SELECT array_agg(found.ctid)
        FROM unnest(%[1]s) d,
             LATERAL (SELECT ctid FROM %[2]s s WHERE %[3]s LIMIT -d.w) found
        WHERE d.w < 0),
       (SELECT %[4]s FROM %[7]s),
       (SELECT -sum(w) FROM unnest(%[1]s) WHERE w < 0)
INTO %[5]s, %[6]s, expected;`, input.held, s.rows, c.identical(s.columns), s.add.gather(list(s.columns...)), s.hide.name, s.add.name,
		repeated("unnest("+input.held+")"))),
		when(fmt.Sprintf("cardinality(%s) IS DISTINCT FROM expected", s.hide.name),
			"RAISE 'a row to be deleted is not among the stored rows' USING ERRCODE = 'data_corrupted';"))
}
