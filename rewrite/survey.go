package rewrite

import (
	"slices"

	"freshet/rewrite/syntax"
)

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
	// Disturbs is set when the text has plain DDL that Freshet should follow up before it commits.
	Disturbs bool
}

// NeedsRewrite reports whether the text cannot be relayed as it is.
func (s Survey) NeedsRewrite() bool { return s.StreamDDL || s.Suspect }

// NeedsCare reports whether the text cannot be relayed and forgotten.
func (s Survey) NeedsCare() bool { return s.NeedsRewrite() || s.MayLoad || s.Disturbs }

// Survey looks through text of any number of statements without allocating.
func (d Dialect) Survey(sql []byte, names Names) Survey {
	return d.surveyFrom(tablePlaces{}, sql, names)
}

func (d Dialect) surveyFrom(places tablePlaces, sql []byte, names Names) Survey {
	var survey Survey
	scanner := d.Scanner(sql)
	survey.noteStatement(scanner)
	for token := scanner.Next(); token.Kind != syntax.End; token = scanner.Next() {
		switch previous := places.previous; {
		case scanner.Unfinished != nil: // a quote that never ends names nothing, and Postgres refuses the text
		case places.admits(token):
			survey.Suspect = survey.Suspect || isEscaped(previous, token) || names.Suspects(token)
		case token.Is(";"):
			survey.noteStatement(scanner)
		case token.Is(".") && (previous.Is("freshet") || string(previous.Text) == `"freshet"`):
			survey.NamesSchema = true
			survey.MayLoad = survey.MayLoad || scanner.Peek().IsAny("create_stream_table", "alter_stream_table", "add_refresh_policy", "unfreeze")
		}
	}
	return survey
}

func (s *Survey) noteStatement(scanner syntax.Scanner) {
	if isStreamDDL(scanner) {
		s.StreamDDL, s.NamesSchema, s.MayLoad = true, true, s.MayLoad || scanner.Peek().IsAny("create", "alter")
	} else if disturbs(scanner) {
		s.Disturbs = true
	}
}

// disturbs reports whether a statement may orphan or rename a stream table, or make a captured table refuse updates.
func disturbs(scanner syntax.Scanner) bool {
	verb := scanner.Next()
	if !verb.IsAny("alter", "drop", "create") {
		return false
	}
	object := scanner.Next()
	if object.Is("publication") || verb.Is("create") {
		return object.Is("publication")
	}
	for previous, token := object, scanner.Next(); token.Kind != syntax.End && !token.Is(";"); previous, token = token, scanner.Next() {
		if token.Is("cascade") && !previous.IsAny("delete", "update") || object.Is("table") && token.IsAny("rename", "generated", "replica") {
			return true
		}
	}
	return false
}

// tablePlaces follows a text token by token.
type tablePlaces struct {
	previous syntax.Token
	// listing is set after a word that can begin a list of tables, and inserting right after INSERT INTO.
	listing, inserting bool
}

// admits reports whether the next token is a name at a place where a table can be read or defined.
func (p *tablePlaces) admits(token syntax.Token) (admitted bool) {
	previous := p.previous
	p.previous = token
	switch {
	case token.Kind == syntax.Symbol:
		p.listing = p.listing && !token.Is(";") || previous.IsAny("from", "join", "using", "only")
		p.inserting = p.inserting && token.Is(".")
		return false
	case !token.IsName():
		return false
	case previous.Is("insert") && token.Is("into"):
		p.inserting = true
		return false
	case p.inserting:
		p.inserting = previous.IsAny("into", ".")
		return false
	case previous.Kind == syntax.Symbol:
		return p.listing && previous.IsAny(".", "&", ",", "(")
	case previous.IsAny("from", "join", "table", "using", "only", "copy", "binary", "view", "into", "exists", "to"):
		p.listing = true
		return true
	}
	return false
}

// isEscaped reports whether a token ends U&"…", which may spell any name.
func isEscaped(previous, token syntax.Token) bool {
	return previous.Is("&") && token.Kind == syntax.QuotedName
}

// suspectNames returns the names in a text that may be stream tables', each with its schema if it has one.
func (d Dialect) suspectNames(sql []byte, names Names) (found []string, escaped bool) {
	var places tablePlaces
	var qualifier syntax.Token
	scanner := d.scan(sql)
	for token := scanner.Next(); token.Kind != syntax.End; token = scanner.Next() {
		previous := places.previous
		if places.admits(token) && (isEscaped(previous, token) || names.Suspects(token)) {
			name := string(token.Text)
			if previous.Is(".") && qualifier.IsName() {
				name = string(qualifier.Text) + "." + name
			}
			found, escaped = append(found, name), escaped || isEscaped(previous, token)
		}
		qualifier = previous
	}
	return slices.Compact(slices.Sorted(slices.Values(found))), escaped
}
