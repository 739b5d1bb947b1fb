package capture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"
)

// fencePrefix marks the message with which a reader asks for the buffers to be written.
const fencePrefix = "freshet fence\x00"

var errShortMessage = errors.New("truncated message in the replication stream")

// decoder turns pgoutput messages into COPY text for the buffers, without allocating for a row.
type decoder struct {
	batch     *batch
	relations map[uint32]*relation
	// layouts stays the same for a whole transaction.
	layouts       layouts
	inTransaction bool
	// xid is the current transaction's, or any recent one between transactions: it gives the epoch.
	xid           uint64
	markersUntil  unstorable
	commitAt      pglogrepl.LSN
	before, after []value
}

// unstorable gives, by source, the position up to which rows cannot be stored, so that markers stand in for them.
type unstorable map[int32]pglogrepl.LSN

// relation is a table as the stream last described it.
type relation struct {
	columns []column
	// routes has an entry for each layout of the table, in their order.
	routes []route
}

// route leads a table's rows into one buffer.
type route struct {
	layout *layout
	// positions gives each buffer column's place in a tuple. usable is false if one is missing.
	positions []int
	usable    bool
}

type column struct {
	name     string
	dataType uint32
}

type value struct {
	kind byte
	text []byte
}

// event is what a message means to the stream.
type event struct {
	// reached is the position up to which everything has been decoded, or zero.
	reached pglogrepl.LSN
	fence   bool
	// waitingSince is when the fence's reader began to wait, in the server's microseconds.
	waitingSince int64
}

func (d *decoder) decode(message []byte, current *layouts) (event, error) {
	if len(message) < 5 {
		return event{}, errShortMessage
	}
	kind, body := pglogrepl.MessageType(message[0]), message[1:]
	switch {
	case kind == pglogrepl.MessageTypeBegin && len(body) >= 20:
		d.layouts, d.inTransaction = *current, true
		d.commitAt = pglogrepl.LSN(binary.BigEndian.Uint64(body))
		d.xid = widen(binary.BigEndian.Uint32(body[16:]), d.xid)
	case kind == pglogrepl.MessageTypeCommit && len(body) >= 17:
		d.inTransaction = false
		return event{reached: pglogrepl.LSN(binary.BigEndian.Uint64(body[9:]))}, nil
	case kind == pglogrepl.MessageTypeMessage && len(body) >= 9:
		if !d.inTransaction {
			content, fence := bytes.CutPrefix(body[9:], []byte(fencePrefix))
			found := event{reached: pglogrepl.LSN(binary.BigEndian.Uint64(body[1:])), fence: fence}
			if fence && len(content) == 4+8 { // its length, and a timestamptz
				found.waitingSince = int64(binary.BigEndian.Uint64(content[4:]))
			}
			return found, nil
		}
	case kind == pglogrepl.MessageTypeRelation:
		columns, err := readColumns(body[4:])
		d.relations[binary.BigEndian.Uint32(body)] = &relation{columns: columns}
		return event{}, err
	case kind == pglogrepl.MessageTypeInsert, kind == pglogrepl.MessageTypeUpdate, kind == pglogrepl.MessageTypeDelete:
		return event{}, d.decodeRow(kind, body)
	case kind == pglogrepl.MessageTypeTruncate && len(body) >= 5 && len(body)%4 == 1:
		for id := range slices.Chunk(body[5:], 4) {
			for _, source := range d.layouts[binary.BigEndian.Uint32(id)] {
				d.appendMarker(source)
			}
		}
	case kind == pglogrepl.MessageTypeOrigin, kind == pglogrepl.MessageTypeType:
	default:
		return event{}, fmt.Errorf("unexpected message %q of %d bytes in the replication stream", kind, len(body))
	}
	return event{}, nil
}

// widen returns the 64-bit transaction id nearest to a recent one.
func widen(xid uint32, recent uint64) uint64 {
	return recent + uint64(int64(int32(xid-uint32(recent))))
}

func (d *decoder) decodeRow(kind pglogrepl.MessageType, body []byte) (err error) {
	id := binary.BigEndian.Uint32(body)
	sources, table := d.layouts[id], d.relations[id]
	if len(sources) == 0 {
		return nil
	} else if table == nil {
		return fmt.Errorf("the replication stream did not describe table %d", id)
	}
	body = body[4:]
	hasOld, hasNew := len(body) > 0 && body[0] == 'O', kind != pglogrepl.MessageTypeDelete
	whole := hasOld || kind == pglogrepl.MessageTypeInsert
	if hasOld {
		d.before, body, err = readTuple(d.before[:0], body, len(table.columns))
	}
	if whole && hasNew && err == nil {
		d.after, _, err = readTuple(d.after[:0], body, len(table.columns))
	}
	if err != nil {
		return err
	}
	for _, route := range table.routesTo(sources) {
		if !whole || !route.usable || d.commitAt <= d.markersUntil[route.layout.Source] {
			d.appendMarker(route.layout)
		} else if kind != pglogrepl.MessageTypeUpdate || d.completeUpdate(route) {
			if hasOld {
				d.appendRow(route, "-1", d.before)
			}
			if hasNew {
				d.appendRow(route, "1", d.after)
			}
		}
	}
	return nil
}

// completeUpdate takes untouched TOAST values from the old row, and reports whether a column in use changed.
func (d *decoder) completeUpdate(table route) (changed bool) {
	for _, i := range table.positions {
		if d.after[i].kind == pglogrepl.TupleDataTypeToast {
			d.after[i] = d.before[i]
		}
		changed = changed || d.after[i].kind != d.before[i].kind || !bytes.Equal(d.after[i].text, d.before[i].text)
	}
	return changed
}

func (r *relation) routesTo(sources []*layout) []route {
	if slices.EqualFunc(r.routes, sources, func(known route, source *layout) bool { return known.layout == source }) {
		return r.routes
	}
	r.routes = nil
	for _, source := range sources {
		var positions []int
		for i, name := range source.Names {
			positions = append(positions, slices.Index(r.columns, column{string(name), source.Types[i]}))
		}
		r.routes = append(r.routes, route{source, positions, !slices.Contains(positions, -1)})
	}
	return r.routes
}

// readColumns reads a table's description after its OID. pglogrepl's decoder panics on a short one.
func readColumns(body []byte) ([]column, error) {
	fields := bytes.SplitN(body, []byte{0}, 3) // the schema, the name, the rest
	if len(fields) < 3 || len(fields[2]) < 3 {
		return nil, errShortMessage
	}
	var columns []column
	count, body := int(binary.BigEndian.Uint16(fields[2][1:])), fields[2][3:]
	for len(columns) < count {
		name, rest, _ := bytes.Cut(body[min(1, len(body)):], []byte{0})
		if len(rest) < 8 {
			return nil, errShortMessage
		}
		columns, body = append(columns, column{string(name), binary.BigEndian.Uint32(rest)}), rest[8:]
	}
	return columns, nil
}

// readTuple reads a tuple with its leading tag. The values point into body.
func readTuple(values []value, body []byte, width int) (_ []value, rest []byte, _ error) {
	if len(body) < 3 || int(binary.BigEndian.Uint16(body[1:])) != width {
		return nil, nil, errShortMessage
	}
	for body = body[3:]; len(values) < width; {
		if len(body) == 0 {
			return nil, nil, errShortMessage
		}
		next := value{kind: body[0]}
		if body = body[1:]; next.kind == pglogrepl.TupleDataTypeText {
			if len(body) < 4 || len(body)-4 < int(binary.BigEndian.Uint32(body)) {
				return nil, nil, errShortMessage
			}
			end := 4 + int(binary.BigEndian.Uint32(body))
			next.text, body = body[4:end], body[end:]
		}
		values = append(values, next)
	}
	return values, body, nil
}
