package rewrite

import "freshet/rewrite/syntax"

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
