package rewrite

import (
	"errors"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/realtime"
	"freshet/rewrite/syntax"
)

func (s *Statement) rewriteReads(names Names, resolve Resolver) error {
	scanner := s.dialect.scan(s.original)
	s.Defines = scanner.Peek().IsAny("create", "alter", "drop")
	start, hasQuery := queryStart(scanner)
	if !hasQuery {
		return nil
	}
	tree, err := syntax.Parse(s.dialect.parsable(s.original))
	if err != nil {
		unparsed := &Unparsed{}
		errors.As(err, &unparsed.PgError)
		unparsed.Suspects, unparsed.Escaped = s.dialect.suspectNames(s.original, names)
		return unparsed
	}
	query := innerQuery(tree)
	s.Defines = s.Defines || query.GetSelectStmt().GetIntoClause() != nil

	reads := readSet{statement: s, names: names, resolve: resolve}
	if copied := query.GetCopyStmt(); copied != nil {
		err = reads.rewriteCopy(copied)
	} else {
		err = reads.rewriteQuery(query, start, tree.GetSelectStmt())
	}
	if len(s.edits) > 0 {
		s.splice()
	}
	return err
}

// readSet collects the stream tables that one statement reads.
type readSet struct {
	statement *Statement
	names     Names
	resolve   Resolver
	reads     []realtime.Read
}

// reference is a stream table's name in the text.
type reference struct {
	realtime.Read
	start, end int
	lastPart   string
}

// lookUp returns nil unless the name at an offset is a stream table's.
func (r *readSet) lookUp(table *pg.RangeVar) (*reference, error) {
	scanner := r.statement.dialect.scan(r.statement.original)
	scanner.Offset = int(table.Location)
	var parts []string
	var last syntax.Token
	suspect := false
	for {
		if last = scanner.Next(); last.Is("u") && scanner.Peek().Is("&") {
			scanner.Next()
			last = scanner.Next()
			last.Text, suspect = []byte(syntax.QuoteName(table.Relname)), true
		}
		parts = append(parts, string(last.Text))
		if !scanner.Peek().Is(".") {
			break
		}
		scanner.Next()
	}
	if !suspect && !r.names.Suspects(last) {
		return nil, nil
	}
	found := &reference{start: int(table.Location), end: scanner.Offset, lastPart: string(last.Text)}
	name := strings.Join(parts, ".")
	if len(parts) == 1 && last.Kind == syntax.Word && len(name) < syntax.MaxNameBytes && r.statement.dialect.Encoding == syntax.UTF8 {
		name = syntax.QuoteName(last.Name()) // as a type, a bare "real" or "dec" would be a keyword
	}
	if i := slices.IndexFunc(r.reads, func(read realtime.Read) bool { return read.Name == name }); i >= 0 {
		found.Read = r.reads[i]
		return found, nil
	}
	resolved, err := r.resolve(name)
	if resolved == nil {
		return nil, err
	}
	found.Read = realtime.Read{Table: resolved, Name: name, Number: len(r.reads) + 1}
	r.reads = append(r.reads, found.Read)
	r.statement.Reads = append(r.statement.Reads, resolved)
	return found, nil
}

func (r *readSet) edit(start, end int, text string) {
	// A keyword needs no space before a quote or a parenthesis, but does before what replaces those.
	if original := r.statement.original; start > 0 && original[start-1] > '(' && (original[start] == '"' || original[start] == '(') {
		text = " " + text
	}
	r.statement.edits = append(r.statement.edits, edit{start, end, text})
}

// rewriteCopy turns COPY t (columns) TO into COPY (query) TO.
func (r *readSet) rewriteCopy(copied *pg.CopyStmt) error {
	if copied.IsFrom {
		return nil
	}
	found, err := r.lookUp(copied.Relation)
	if found == nil {
		return err
	}
	scanner := r.statement.dialect.scan(r.statement.original)
	scanner.Offset = found.end
	columns := "*"
	if opening := scanner.Peek(); opening.Is("(") {
		skipPast(scanner, ")")
		columns = string(r.statement.original[opening.End() : scanner.Offset-1])
	}
	r.edit(found.start, scanner.Offset, "(WITH "+found.Pending()+" SELECT "+columns+" FROM ("+found.Rows()+") "+found.lastPart+")")
	return nil
}

// rewriteQuery is given the whole statement too if that is a SELECT.
func (r *readSet) rewriteQuery(query *pg.Node, start int, whole *pg.SelectStmt) error {
	var qualified []*pg.RangeVar
	for _, table := range tablesRead(query, nil) {
		found, err := r.lookUp(table)
		if err != nil {
			return err
		}
		if found == nil {
			continue
		}
		r.replaceTable(found, table.Alias != nil)
		if table.Alias == nil {
			qualified = append(qualified, table)
		}
	}
	if len(r.reads) > 0 {
		if read := &r.reads[0]; r.statement.dialect == (Dialect{}) { // in another, the tree does not hold the client's values
			read.SliceColumn, read.SliceValue = sliceOf(whole, read.Table)
		}
		r.unqualifyColumns(query, qualified)
		r.hoistPending(query, start)
	}
	return nil
}

// replaceTable puts a subquery in place of a name with its decorations: TABLE before, ONLY around, * after.
func (r *readSet) replaceTable(found *reference, aliased bool) {
	scanner := r.statement.dialect.scan(r.statement.original)
	var before []syntax.Token
	for scanner.Peek().Start < found.start {
		before = append(before[max(0, len(before)-2):], scanner.Next())
	}
	scanner.Offset = found.end
	start := found.start
	take := func(keywords ...string) bool {
		if len(before) < len(keywords) {
			return false
		}
		last := before[len(before)-len(keywords):]
		if !slices.EqualFunc(last, keywords, syntax.Token.Is) {
			return false
		}
		start, before = last[0].Start, before[:len(before)-len(keywords)]
		return true
	}
	if take("only", "(") || !take("only") && scanner.Peek().Is("*") {
		scanner.Next()
	}
	text := "(" + found.Rows() + ")"
	if !aliased {
		text += " AS " + found.lastPart + " "
	}
	if take("table") {
		text = "SELECT * FROM " + text
	}
	r.edit(start, scanner.Offset, text)
}

// unqualifyColumns turns schema.table.column into table.column: a subquery has no schema.
func (r *readSet) unqualifyColumns(query *pg.Node, tables []*pg.RangeVar) {
	for _, column := range syntax.Find[*pg.ColumnRef](query) {
		parts := syntax.Strings(column.Fields)
		if len(parts) < 3 || !slices.ContainsFunc(tables, func(t *pg.RangeVar) bool {
			return t.Relname == parts[len(parts)-2] && (t.Schemaname == "" || t.Schemaname == parts[len(parts)-3])
		}) {
			continue
		}
		scanner := r.statement.dialect.scan(r.statement.original)
		scanner.Offset = int(column.Location)
		for range len(parts) - 2 {
			skipPast(scanner, ".")
		}
		r.edit(int(column.Location), scanner.Offset, "")
	}
}

func (r *readSet) hoistPending(query *pg.Node, start int) {
	var pending []string
	for _, read := range r.reads {
		pending = append(pending, read.Pending())
	}
	with := withClause(inner(query))
	if with == nil {
		r.edit(start, start, "WITH "+strings.Join(pending, ", ")+" ")
		return
	}
	first := int(with.Ctes[0].GetCommonTableExpr().Location)
	r.edit(first, first, strings.Join(pending, ", ")+", ")
}
