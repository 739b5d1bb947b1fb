package rewrite

import (
	"slices"

	"freshet/rewrite/syntax"
)

// Dialect holds the session settings that change how text is read.
type Dialect struct {
	// BackslashEscapes is set when standard_conforming_strings is off.
	BackslashEscapes bool
	Encoding         syntax.Encoding
}

// Scanner returns a scanner at the start of a text.
func (d Dialect) Scanner(sql []byte) syntax.Scanner {
	return syntax.Scanner{SQL: sql, BackslashEscapes: d.BackslashEscapes, Encoding: d.Encoding}
}

// Scan returns a scanner at the first statement that is not empty.
func (d Dialect) Scan(sql []byte) syntax.Scanner {
	scanner := d.Scanner(sql)
	skipWords(&scanner, ";")
	return scanner
}

func (d Dialect) scan(sql []byte) *syntax.Scanner { return new(d.Scan(sql)) }

// Position returns the position that Postgres would report for a byte offset.
func (d Dialect) Position(sql []byte, offset int) int32 {
	position := int32(1)
	for at := 0; at < offset; at += d.Encoding.Width(sql[at:]) {
		position++
	}
	return position
}

// parsable returns the text with the same tokens at the same offsets, but as ASCII with plain strings,
// since the parser takes only UTF-8 and standard strings.
func (d Dialect) parsable(sql []byte) string {
	if d == (Dialect{}) {
		return string(sql)
	}
	text := slices.Clone(sql)
	for i := 0; i < len(text) && d.Encoding != syntax.UTF8; i++ {
		if text[i] >= 0x80 {
			// Different names mostly stay different, and none becomes a keyword.
			for end := i + d.Encoding.Width(text[i:]); i < end; i++ {
				text[i] = "jqxz_"[text[i]%5]
			}
			i--
		}
	}
	scanner := d.scan(sql)
	for token := scanner.Next(); token.Kind != syntax.End; token = scanner.Next() {
		if token.Kind == syntax.String && token.Text[0] == '\'' {
			for i := token.Start + 1; i < token.End()-1; i++ {
				text[i] = '0'
			}
		}
	}
	return string(text)
}
