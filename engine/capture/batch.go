package capture

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// batch holds decoded rows and writes them to the buffers, each write in one round trip.
type batch struct {
	conn      *pgconn.PgConn
	checkTerm string
	sources   []*sourceRows
	bytes     int
	// open is set when earlier rows of the batch have been written but not committed.
	open bool
	// copying is the source whose COPY the server began last.
	copying int32
}

type sourceRows struct {
	layout *layout
	text   []byte
	count  int
	// marked is the transaction whose marker was appended last.
	marked uint64
}

func (b *batch) rowsOf(source *layout) *sourceRows {
	for _, rows := range b.sources {
		if rows.layout == source {
			return rows
		}
	}
	b.sources = append(b.sources, &sourceRows{layout: source})
	return b.sources[len(b.sources)-1]
}

func (b *batch) extend(rows *sourceRows, text []byte) {
	b.bytes += len(text) - len(rows.text)
	rows.text = text
	rows.count++
}

func (b *batch) hasRows() bool { return len(b.sources) > 0 }

// spill writes the rows so far without committing, which bounds our memory within a large transaction.
func (b *batch) spill(ctx context.Context) error {
	_, err := b.write(ctx)
	return err
}

// receipt is what Postgres says when a position has been published.
type receipt struct {
	nextXID uint64
	// inserted is a position at or after the end of our commit.
	inserted pglogrepl.LSN
	// at is in the server's microseconds.
	at int64
}

// commit stores the rows together with the position that they reach, and publishes it.
func (b *batch) commit(ctx context.Context, reached, published pglogrepl.LSN) (receipt, error) {
	var changed, counts []string
	for _, rows := range b.sources {
		changed, counts = append(changed, strconv.Itoa(int(rows.layout.Source))), append(counts, strconv.Itoa(rows.count))
	}
	row, err := b.write(ctx, fmt.Sprintf("SELECT freshet_private.store_position('%s', '{%s}', '{%s}')",
		reached, strings.Join(changed, ","), strings.Join(counts, ",")),
		"COMMIT", publishSQL(reached, published))
	b.sources, b.open = b.sources[:0], false
	return readReceipt(row, err)
}

// publish tells readers of a position that brought no rows. It writes no WAL.
func (b *batch) publish(ctx context.Context, reached, published pglogrepl.LSN) (receipt, error) {
	b.conn.Frontend().Send(&pgproto3.Query{String: b.checkTerm + "; " + publishSQL(reached, published)})
	return readReceipt(b.exchange(ctx))
}

func publishSQL(reached, published pglogrepl.LSN) string {
	return fmt.Sprintf("SELECT * FROM freshet_private.publish('%s', '%s')", reached, published)
}

func readReceipt(row []string, err error) (receipt, error) {
	if err != nil {
		return receipt{}, err
	}
	nextXID, xidErr := strconv.ParseUint(row[0], 10, 64)
	inserted, lsnErr := pglogrepl.ParseLSN(row[1])
	at, timeErr := strconv.ParseInt(row[2], 10, 64)
	return receipt{nextXID, inserted, at}, errors.Join(xidErr, lsnErr, timeErr)
}

// write sends a COPY for each source, then more statements, and all the data behind them without waiting.
func (b *batch) write(ctx context.Context, more ...string) (lastRow []string, err error) {
	var statements []string
	if !b.open {
		statements, b.open = []string{"BEGIN", b.checkTerm}, true
	}
	filled := slices.DeleteFunc(slices.Clone(b.sources), func(rows *sourceRows) bool { return len(rows.text) == 0 })
	for _, rows := range filled {
		statements = append(statements, rows.layout.copyStatement())
	}
	b.conn.Frontend().Send(&pgproto3.Query{String: strings.Join(append(statements, more...), "; ")})
	for _, rows := range filled {
		b.conn.Frontend().Send(&pgproto3.CopyData{Data: rows.text})
		b.conn.Frontend().Send(&pgproto3.CopyDone{})
		rows.text = rows.text[:0]
	}
	b.bytes = 0
	return b.exchange(ctx, filled...)
}

func (b *batch) exchange(ctx context.Context, copies ...*sourceRows) (lastRow []string, failure error) {
	if err := b.conn.Frontend().Flush(); err != nil {
		return nil, err
	}
	for {
		message, err := b.conn.ReceiveMessage(ctx)
		switch message := message.(type) {
		case nil:
			return nil, err
		case *pgproto3.CopyInResponse:
			b.copying, copies = copies[0].layout.Source, copies[1:]
		case *pgproto3.DataRow:
			lastRow = lastRow[:0]
			for _, value := range message.Values {
				lastRow = append(lastRow, string(value))
			}
		case *pgproto3.ErrorResponse:
			failure = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ReadyForQuery:
			return lastRow, failure
		}
	}
}
