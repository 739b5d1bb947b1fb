// Package syntax reads Postgres SQL: as tokens without allocating, or as a parse tree.
package syntax

import (
	"bytes"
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
	Offset           int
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
		s.skipQuoted('\'', s.BackslashEscapes)
	case c == '"':
		kind = QuotedName
		s.skipQuoted('"', false)
	case lower(c) == 'e' && s.at(start+1) == '\'':
		kind = String
		s.Offset++
		s.skipQuoted('\'', true)
	case startsName(c):
		kind = Word
		for s.Offset++; startsName(s.at(s.Offset)) || isDigit(s.at(s.Offset)) || s.at(s.Offset) == '$'; {
			s.Offset++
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

func (s *Scanner) skipSpace() {
	for s.Offset < len(s.SQL) {
		switch c := s.SQL[s.Offset]; {
		case c == ' ' || c >= '\t' && c <= '\r':
			s.Offset++
		case c == '-' && s.at(s.Offset+1) == '-':
			for s.Offset < len(s.SQL) && s.SQL[s.Offset] != '\n' && s.SQL[s.Offset] != '\r' {
				s.Offset++
			}
		case c == '/' && s.at(s.Offset+1) == '*':
			s.skipBlockComment()
		default:
			return
		}
	}
}

func (s *Scanner) skipBlockComment() {
	for depth := 0; s.Offset < len(s.SQL); s.Offset++ {
		switch c, next := s.SQL[s.Offset], s.at(s.Offset+1); {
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
}

func (s *Scanner) skipQuoted(quote byte, backslashEscapes bool) {
	for s.Offset++; s.Offset < len(s.SQL); s.Offset++ {
		switch c := s.SQL[s.Offset]; {
		case c == '\\' && backslashEscapes, c == quote && s.at(s.Offset+1) == quote:
			s.Offset++
		case c == quote:
			s.Offset++
			return
		}
	}
	s.Offset = len(s.SQL)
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
	s.Offset = len(s.SQL)
	if length := bytes.Index(s.SQL[end+1:], tag); length >= 0 {
		s.Offset = end + 1 + length + len(tag)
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
