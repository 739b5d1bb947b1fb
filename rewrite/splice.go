package rewrite

import (
	"cmp"
	"slices"
)

// edit replaces the bytes from start to end of the client's text.
type edit struct {
	start, end int
	text       string
}

// splice applies the edits. The client's own text is never deparsed.
func (s *Statement) splice() {
	slices.SortStableFunc(s.edits, func(a, b edit) int { return cmp.Or(a.start-b.start, a.end-b.end) })
	s.SQL = nil
	copied := 0
	for _, e := range s.edits {
		s.SQL = append(append(s.SQL, s.original[copied:e.start]...), e.text...)
		copied = e.end
	}
	s.SQL = append(s.SQL, s.original[copied:]...)
}

// originalPosition maps a position in the spliced text back. One inside an edit maps to the edit's start.
func (s *Statement) originalPosition(position int32) int32 {
	offset := 0
	for ; position > 1 && offset < len(s.SQL); position-- {
		offset += s.dialect.Encoding.Width(s.SQL[offset:])
	}
	for _, e := range s.edits {
		if offset < e.start {
			break
		}
		if offset < e.start+len(e.text) {
			offset = e.start
			break
		}
		offset -= len(e.text) - (e.end - e.start)
	}
	return s.dialect.Position(s.original, min(offset, len(s.original)))
}
