package rewrite

import "freshet/rewrite/syntax"

// Survey is what one pass over a client's text finds out. Most statements need nothing else.
type Survey struct {
	// StreamDDL is set when the text holds a statement about stream tables.
	StreamDDL bool
	// Suspect is set when the text has a stream table's name where a table could stand.
	Suspect bool
	// NamesSchema is set when the text needs the schema freshet.
	NamesSchema bool
	// MayLoad is set when the text may create or replace a stream table.
	MayLoad bool
}

// NeedsRewrite reports whether the text cannot be relayed as it is.
func (s Survey) NeedsRewrite() bool { return s.StreamDDL || s.Suspect }

// Survey looks through text of any number of statements without allocating.
func (d Dialect) Survey(sql []byte, names Names) Survey {
	scanner := syntax.Scanner{SQL: sql, BackslashEscapes: d.BackslashEscapes}
	survey := Survey{}
	survey.noteStatement(scanner)
	var previous syntax.Token
	for token := scanner.Next(); token.Kind != syntax.End; previous, token = token, scanner.Next() {
		switch {
		case token.IsName():
			survey.Suspect = survey.Suspect || precedesTable(previous) && (previous.Is("&") && token.Kind == syntax.QuotedName || names.Suspects(token))
		case token.Is(";"):
			survey.noteStatement(scanner)
		case token.Is(".") && (previous.Is("freshet") || string(previous.Text) == `"freshet"`):
			survey.NamesSchema = true
			survey.MayLoad = survey.MayLoad || scanner.Peek().IsAny("create_stream_table", "alter_stream_table")
		}
	}
	return survey
}

func (s *Survey) noteStatement(scanner syntax.Scanner) {
	if isStreamDDL(scanner) {
		s.StreamDDL, s.NamesSchema, s.MayLoad = true, true, s.MayLoad || scanner.Peek().IsAny("create", "alter")
	}
}

// precedesTable reports whether a table can be read or defined right after a token. "&" ends U&"…".
func precedesTable(token syntax.Token) bool {
	if token.Kind == syntax.Symbol {
		return token.IsAny(",", ".", "(", "&")
	}
	return token.IsAny("from", "join", "table", "using", "only", "copy", "binary", "view", "into", "exists", "to")
}

// Split returns the offsets at which the statements of a text start and end, without empty ones.
func (d Dialect) Split(sql []byte) [][2]int {
	var spans [][2]int
	var previous syntax.Token
	scanner := d.scan(sql)
	start, parentheses, blocks := -1, 0, 0
	for token := scanner.Next(); token.Kind != syntax.End; previous, token = token, scanner.Next() {
		switch {
		case token.Is(";") && parentheses <= 0 && blocks == 0:
			if start >= 0 {
				spans = append(spans, [2]int{start, token.Start})
			}
			start, parentheses = -1, 0
			continue
		case token.Is("("):
			parentheses++
		case token.Is(")"):
			parentheses--
		case previous.IsAny(".", "as"): // any keyword may be a column's name there
		case token.Is("atomic") && previous.Is("begin"), token.Is("case") && blocks > 0:
			blocks++
		case token.Is("end") && blocks > 0:
			blocks--
		}
		if start < 0 {
			start = token.Start
		}
	}
	if start >= 0 {
		spans = append(spans, [2]int{start, len(sql)})
	}
	return spans
}
