package capture

import (
	"slices"
	"strconv"

	"github.com/jackc/pglogrepl"
)

// takes reports whether the present transaction's changes belong in a layout's buffer.
func (d *decoder) takes(source *layout) bool { return !source.Child || d.commitAt >= source.Since }

func (d *decoder) beginRow(rows *sourceRows, weight string) []byte {
	text := append(append(strconv.AppendUint(rows.text, d.xid, 10), '\t'), weight...)
	if rows.layout.Child {
		text = strconv.AppendInt(append(text, '\t'), int64(rows.layout.Member), 10)
	}
	return text
}

func (d *decoder) appendRow(table route, weight string, values []value) {
	if !d.takes(table.layout) {
		return
	} else if slices.ContainsFunc(table.positions, func(i int) bool { return values[i].kind == pglogrepl.TupleDataTypeToast }) {
		d.appendMarker(table.layout)
		return
	}
	rows := d.batch.rowsOf(table.layout)
	text := d.beginRow(rows, weight)
	for _, i := range table.positions {
		if text = append(text, '\t'); values[i].kind == pglogrepl.TupleDataTypeNull {
			text = append(text, copyNull...)
		} else {
			text = appendEscaped(text, values[i].text)
		}
	}
	d.batch.extend(rows, append(text, '\n'))
}

const copyNull = `\N`

func (d *decoder) appendMarker(source *layout) {
	rows := d.batch.rowsOf(source)
	if rows.marked == d.xid || !d.takes(source) {
		return
	}
	rows.marked = d.xid
	times := source.MarkerTimes
	if times == nil {
		times = []string{copyNull}
	}
	for _, time := range times {
		text := d.beginRow(rows, "0")
		for _, attnum := range source.Attnums {
			if text = append(text, '\t'); attnum == source.TimeColumn {
				text = append(text, time...)
			} else {
				text = append(text, copyNull...)
			}
		}
		d.batch.extend(rows, append(text, '\n'))
	}
}

func appendEscaped(text, raw []byte) []byte {
	for _, c := range raw {
		switch c {
		case '\\':
			text = append(text, `\\`...)
		case '\t':
			text = append(text, `\t`...)
		case '\n':
			text = append(text, `\n`...)
		case '\r':
			text = append(text, `\r`...)
		default:
			text = append(text, c)
		}
	}
	return text
}
