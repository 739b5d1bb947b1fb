// Package syntax reads Postgres SQL: as tokens without allocating, or as a parse tree.
package syntax

import (
	"bytes"
	"slices"
	"strings"
)

// Kind classifies a token.
type Kind uint8

// The kinds of token. Punctuation and operators come one byte at a time.
const (
	End Kind = iota
	Word
	QuotedName
	String
	Number
	Symbol
)

// Token is a span of the scanned text.
type Token struct {
	Kind  Kind
	Start int
	Text  []byte
}

// End returns the offset after the token.
func (t Token) End() int { return t.Start + len(t.Text) }

// Is reports whether the token is the given lower-case keyword or symbol.
func (t Token) Is(text string) bool {
	if len(t.Text) != len(text) || t.Kind != Word && t.Kind != Symbol {
		return false
	}
	for i, c := range t.Text {
		if lower(c) != text[i] {
			return false
		}
	}
	return true
}

// IsAny reports whether the token is one of the keywords or symbols.
func (t Token) IsAny(texts ...string) bool {
	for _, text := range texts {
		if t.Is(text) {
			return true
		}
	}
	return false
}

// IsName reports whether the token can be an identifier.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == QuotedName }

// MaxNameBytes is the length to which Postgres cuts identifiers.
const MaxNameBytes = 63

// AppendName appends the identifier that the token spells, cut as Postgres cuts ASCII names.
func (t Token) AppendName(name []byte) []byte {
	limit := len(name) + MaxNameBytes
	if t.Kind == QuotedName {
		for i := 1; i < len(t.Text)-1 && len(name) < limit; i++ {
			name = append(name, t.Text[i])
			if t.Text[i] == '"' {
				i++
			}
		}
		return name
	}
	for _, c := range t.Text[:min(len(t.Text), MaxNameBytes)] {
		name = append(name, lower(c))
	}
	return name
}

// Name returns the identifier that the token spells.
func (t Token) Name() string { return string(t.AppendName(nil)) }

// Scanner splits SQL into tokens, skipping space and comments. Text that is never closed ends at the end.
type Scanner struct {
	SQL []byte
	// BackslashEscapes is set when standard_conforming_strings is off.
	BackslashEscapes bool
	Encoding         Encoding
	// MayContinue is set when SQL is only the text so far, so that a quote at its end may turn out to be doubled.
	MayContinue bool
	Offset      int
	// Unfinished is set when the text ends inside quotes or a comment. It is a short text that ends in the same state.
	Unfinished []byte
}

// Peek returns the next token without consuming it.
func (s Scanner) Peek() Token { return s.Next() }

// Next returns the next token.
func (s *Scanner) Next() Token {
	s.skipSpace()
	start := s.Offset
	if start >= len(s.SQL) {
		return Token{Kind: End, Start: len(s.SQL)}
	}
	kind := Symbol
	switch c := s.SQL[start]; {
	case c == '\'':
		kind = String
		s.skipQuoted(start, s.BackslashEscapes)
	case c == '"':
		kind = QuotedName
		s.skipQuoted(start, false)
	case lower(c) == 'e' && s.at(start+1) == '\'':
		kind = String
		s.Offset++
		s.skipQuoted(start, true)
	case startsName(c):
		kind = Word
		for next := c; startsName(next) || isDigit(next) || next == '$'; next = s.at(s.Offset) {
			s.skipCharacter()
		}
	case isDigit(c):
		kind = Number
		for s.Offset++; isDigit(s.at(s.Offset)) || s.at(s.Offset) == '.'; {
			s.Offset++
		}
	case c == '$' && s.skipDollarQuoted():
		kind = String
	default:
		s.Offset++
	}
	return Token{Kind: kind, Start: start, Text: s.SQL[start:s.Offset]}
}

func (s *Scanner) at(i int) byte {
	if i < len(s.SQL) {
		return s.SQL[i]
	}
	return 0
}

func (s *Scanner) skipCharacter() {
	if s.Encoding < shiftJIS || s.SQL[s.Offset] < 0x80 {
		s.Offset++
	} else {
		s.Offset += s.Encoding.Width(s.SQL[s.Offset:])
	}
}

func (s *Scanner) skipSpace() {
	for s.Offset < len(s.SQL) {
		switch c := s.SQL[s.Offset]; {
		case c == ' ' || c >= '\t' && c <= '\r':
			s.Offset++
		case c == '-' && s.at(s.Offset+1) == '-':
			for s.Offset < len(s.SQL) && s.SQL[s.Offset] != '\n' && s.SQL[s.Offset] != '\r' {
				s.Offset++
			}
			if s.Offset == len(s.SQL) {
				s.Unfinished = lineComment
			}
		case c == '/' && s.at(s.Offset+1) == '*':
			s.skipBlockComment()
		default:
			return
		}
	}
}

var lineComment = []byte("--")

func (s *Scanner) skipBlockComment() {
	depth := 0
	for ; s.Offset < len(s.SQL)-1; s.Offset++ {
		switch c, next := s.SQL[s.Offset], s.SQL[s.Offset+1]; {
		case c == '/' && next == '*':
			depth++
			s.Offset++
		case c == '*' && next == '/':
			s.Offset++
			if depth--; depth == 0 {
				s.Offset++
				return
			}
		}
	}
	s.finishWith(bytes.Repeat([]byte("/* "), depth), s.Offset)
}

// finishWith ends the text inside something that opener opens, and of which the bytes from an offset on are undecided.
func (s *Scanner) finishWith(opener []byte, undecided int) {
	s.Unfinished, s.Offset = slices.Concat(opener, s.SQL[undecided:]), len(s.SQL)
}

// skipQuoted stands at the quote of a token that begins at start.
func (s *Scanner) skipQuoted(start int, backslashEscapes bool) {
	quote, opener := s.SQL[s.Offset], s.SQL[start:s.Offset+1]
	s.Offset++
	last := s.Offset
	for s.Offset < len(s.SQL) {
		last = s.Offset
		switch c := s.SQL[s.Offset]; {
		case s.Offset == len(s.SQL)-1 && c == quote:
			s.Offset++
			if s.MayContinue {
				s.finishWith(s.keptOf(start, opener, last), last)
			}
			return
		case c == '\\' && backslashEscapes && s.Offset < len(s.SQL)-1, c == quote && s.SQL[s.Offset+1] == quote:
			s.Offset++
		case c == quote:
			s.Offset++
			return
		}
		s.skipCharacter()
	}
	s.finishWith(s.keptOf(start, opener, last), last)
}

// keptOf returns what matters of a quoted token so far: all of a name, and only the opening of a string.
func (s *Scanner) keptOf(start int, opener []byte, end int) []byte {
	if opener[0] == '"' && end-start < 4*MaxNameBytes {
		return s.SQL[start:end]
	}
	return opener
}

func (s *Scanner) skipDollarQuoted() bool {
	end := s.Offset + 1
	for startsName(s.at(end)) || end > s.Offset+1 && isDigit(s.at(end)) {
		end++
	}
	if s.at(end) != '$' {
		return false
	}
	tag := s.SQL[s.Offset : end+1]
	if length := bytes.Index(s.SQL[end+1:], tag); length >= 0 {
		s.Offset = end + 1 + length + len(tag)
	} else {
		s.finishWith(tag, max(end+1, len(s.SQL)-len(tag)))
	}
	return true
}

func lower(c byte) byte {
	if c >= 'A' && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

func startsName(c byte) bool { return lower(c) >= 'a' && lower(c) <= 'z' || c == '_' || c >= 0x80 }

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

// QuoteName returns a name as a quoted identifier.
func QuoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// QuoteText returns text as a dollar-quoted literal, which reads the same under every setting.
func QuoteText(text string) string {
	tag := "$_$"
	for strings.Contains(text+"$", tag) {
		tag = "$_" + tag[1:]
	}
	return tag + text + tag
}
