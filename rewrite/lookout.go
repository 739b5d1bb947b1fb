package rewrite

import (
	"bytes"

	"freshet/rewrite/syntax"
)

const (
	// contextTokens is more than any pattern of a survey spans.
	contextTokens = 8
	// maxContextBytes is more than any name or keyword.
	maxContextBytes = 256
)

// Lookout surveys a text that is too large to hold, piece by piece.
type Lookout struct {
	Dialect Dialect
	Names   Names
	// Reads is set once the text has had a word that can begin a list of tables.
	Reads bool

	// A survey that starts from before and reads carried is in the same state as one that has read every piece.
	before  tablePlaces
	carried []byte
}

// Next reports whether this piece needs the text to be rewritten. The last piece must end in white space.
func (l *Lookout) Next(piece []byte) bool {
	l.carried = append(l.carried, piece...)
	text := l.carried
	scanner := l.Dialect.Scanner(text)
	scanner.MayContinue = true
	places := l.before
	recent := make([]tablePlaces, 0, 4*contextTokens)
	for token := scanner.Next(); token.Kind != syntax.End; token = scanner.Next() {
		if len(recent) == cap(recent) {
			recent = append(recent[:0], recent[len(recent)-contextTokens:]...)
		}
		places.admits(token)
		recent, l.Reads = append(recent, places), l.Reads || places.listing
	}
	complete := text
	if last := places.previous; len(recent) > 0 && last.IsName() && last.End() == len(text) {
		complete = text[:last.Start] // the name may go on in the next piece
	}
	found := l.Dialect.surveyFrom(l.before, complete, l.Names).NeedsRewrite()
	if cut := len(recent) - contextTokens; cut > 0 {
		l.before, recent = recent[cut-1], recent[cut:]
		l.before.previous.Text = bytes.Clone(l.before.previous.Text)
	}
	l.carried = append(l.carried[:0], condense(recent, len(text), scanner.Unfinished)...)
	return found
}

// condense returns the last tokens of a text of some length, without long values and comments.
func condense(recent []tablePlaces, length int, unfinished []byte) (short []byte) {
	for i, places := range recent {
		token, next := places.previous, length
		if i+1 < len(recent) {
			next = recent[i+1].previous.Start
		}
		if token.End() == length && unfinished != nil {
			break
		}
		if len(token.Text) > maxContextBytes && (token.Kind == syntax.Word || token.Kind == syntax.Number) {
			token.Text = token.Text[:maxContextBytes]
		} else if len(token.Text) > maxContextBytes {
			token.Text = []byte("()") // anything that joins neither neighbour
		}
		if short = append(short, token.Text...); next > places.previous.End() {
			short = append(short, ' ')
		}
	}
	return append(short, unfinished...)
}
