package capture

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"freshet/engine/catalog"
)

const (
	// lazyDelay is how long changes wait for company when no reader waits for them.
	lazyDelay = 50 * time.Millisecond
	// eagerDelay is how long a reader waits while more keeps arriving, so that those behind it share its round.
	eagerDelay     = time.Millisecond
	statusInterval = time.Second
	// maxBatchBytes bounds the rows held in memory.
	maxBatchBytes = 4 << 20
	// storeEveryBytes is how far other databases' WAL may run before we store a position to let the slot follow.
	storeEveryBytes = 1 << 20

	undefinedObject = "42704"
)

// stream is one run of logical replication into the buffers.
type stream struct {
	capture *Capture
	conn    *pgconn.PgConn
	batch   batch
	decoder decoder

	// confirmed <= stored <= published <= received. Postgres may discard WAL below confirmed.
	confirmed, stored, published, received pglogrepl.LSN
	// Our commits do not wait for the disk. The stream carries only flushed WAL, so the position
	// toConfirm is durable once received has passed durableAt.
	toConfirm, durableAt pglogrepl.LSN
	// awaited is set while a reader waits. followUp is set from then until the next keepalive, whose position
	// spares later readers a round of their own.
	awaited, followUp             bool
	writeAt, reportAt, alertUntil time.Time
	deadline                      time.Time
	// waiting holds when each of those readers began to.
	waiting []int64
}

func (c *Capture) stream(ctx context.Context, markersUntil unstorable) error {
	slot, position, err := c.resume(ctx)
	if err != nil {
		return err
	}
	s := &stream{capture: c, stored: position, received: position, toConfirm: position}
	if s.batch.conn, err = c.connect(ctx, nil); err != nil {
		return err
	}
	if s.conn, err = c.connect(ctx, map[string]string{"replication": "database"}); err != nil {
		return err
	}
	s.batch.checkTerm = c.leader.CheckTerm
	s.decoder = decoder{batch: &s.batch, relations: map[uint32]*relation{}, markersUntil: markersUntil}
	err = pglogrepl.StartReplication(ctx, s.conn, slot, position, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names 'freshet'", "messages 'true'"},
	})
	if err != nil {
		return err
	}
	first, err := s.batch.publish(ctx, position, 0)
	if err != nil {
		return err
	}
	s.published, s.durableAt, s.decoder.xid = position, first.inserted, first.nextXID
	c.state.Store(new(error))

	err = s.run(context.WithoutCancel(ctx))
	if isDataError(err) {
		// A value no longer fits its type, such as a renamed enum label. Replay with markers past it.
		markersUntil[s.batch.copying] = max(s.received, s.decoder.commitAt)
	} else if catalog.HasCode(err, undefinedObject) {
		// The publication was dropped, and no replay gets past that point.
		return errors.Join(err, c.leader.Call(ctx, nil, "SELECT freshet_private.create_publication(), freshet_private.record_gap(NULL)"))
	}
	return err
}

func (s *stream) run(ctx context.Context) error {
	for {
		if err := s.receive(ctx); err != nil {
			return err
		}
		drained := s.conn.Frontend().ReadBufferLen() == 0
		full := s.batch.bytes >= maxBatchBytes
		if !drained && !full && (s.decoder.inTransaction || s.received == s.published) {
			continue
		}
		now := time.Now()
		if s.writeAt.IsZero() && s.received > s.published {
			s.writeAt = now.Add(lazyDelay)
		}
		if soon := now.Add(eagerDelay); s.awaited && soon.Before(s.writeAt) {
			s.writeAt = soon
		}
		var err error
		if s.decoder.inTransaction && full {
			done := s.keepAlive(ctx)
			err = s.batch.spill(ctx)
			done()
		} else if !s.decoder.inTransaction && s.received > s.published && (full || s.awaited && drained || !now.Before(s.writeAt)) {
			err = s.write(ctx)
		}
		if err == nil && (!now.Before(s.reportAt) || s.capture.hurried.Load() && s.toConfirm > s.confirmed && s.received >= s.durableAt) {
			s.reportAt = now.Add(statusInterval)
			err = s.report(ctx)
		}
		if err == nil && drained && !s.decoder.inTransaction && s.batch.hasRows() && now.After(s.alertUntil) {
			err = s.nap(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// receive handles the next message, or returns when it is time to write or report.
func (s *stream) receive(ctx context.Context) error {
	deadline := s.reportAt
	if !s.writeAt.IsZero() && !s.decoder.inTransaction && s.writeAt.Before(deadline) {
		deadline = s.writeAt
	}
	if !deadline.Equal(s.deadline) && s.conn.Frontend().ReadBufferLen() == 0 {
		s.deadline = deadline
		if err := s.conn.Conn().SetReadDeadline(deadline); err != nil {
			return err
		}
	}
	message, err := s.conn.ReceiveMessage(ctx)
	switch message := message.(type) {
	case nil:
		if errors.Is(err, os.ErrDeadlineExceeded) {
			s.deadline = time.Time{}
			return s.conn.Conn().SetReadDeadline(s.deadline)
		}
		return err
	case *pgproto3.ErrorResponse:
		return pgconn.ErrorResponseToPgError(message)
	case *pgproto3.CopyDone, *pgproto3.CommandComplete:
		return errors.New("the server ended replication")
	case *pgproto3.CopyData:
		return s.handle(message.Data)
	}
	return nil
}

func (s *stream) handle(data []byte) error {
	switch {
	case len(data) > 0 && data[0] == pglogrepl.XLogDataByteID:
		record, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return err
		}
		event, err := s.decoder.decode(record.WALData, s.capture.layouts.Load())
		s.received = max(s.received, event.reached)
		if event.fence {
			s.awaited, s.followUp = true, true
		}
		if event.waitingSince != 0 {
			s.waiting = append(s.waiting, event.waitingSince)
		}
		return err
	case len(data) > 0 && data[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if keepalive.ReplyRequested {
			s.reportAt = time.Time{}
		}
		if !s.decoder.inTransaction {
			s.received = max(s.received, keepalive.ServerWALEnd)
			s.awaited = s.awaited || s.followUp && !s.batch.hasRows() && s.received > s.published
			s.followUp = false
		}
		return err
	}
	return fmt.Errorf("unexpected replication message %q", data[:min(len(data), 1)])
}

func (s *stream) write(ctx context.Context) error {
	send := s.batch.publish
	stores := s.batch.hasRows() || s.received-s.stored >= storeEveryBytes
	if stores {
		send = s.batch.commit
	}
	done := s.keepAlive(ctx)
	receipt, err := send(ctx, s.received, s.published)
	done()
	if err != nil {
		return err
	}
	s.published, s.decoder.xid, s.awaited, s.writeAt = s.received, receipt.nextXID, false, time.Time{}
	if stores {
		s.stored = s.received
	}
	for _, since := range s.waiting {
		s.capture.fenceWaits(time.Duration(receipt.at-since) * time.Microsecond)
	}
	s.waiting = s.waiting[:0]
	if s.toConfirm == s.confirmed {
		s.toConfirm, s.durableAt = s.stored, receipt.inserted
	}
	return nil
}

// keepAlive reports while a write takes long, since the server hangs up on a silent receiver.
func (s *stream) keepAlive(ctx context.Context) (done func()) {
	written, reported := make(chan struct{}), make(chan struct{})
	late := time.AfterFunc(statusInterval/2, func() {
		defer close(reported)
		for s.report(ctx) == nil {
			select {
			case <-written:
				return
			case <-time.After(statusInterval / 2):
			}
		}
	})
	return func() {
		if close(written); !late.Stop() {
			<-reported
		}
	}
}

// report tells the server that we are alive, and how much WAL it may discard.
func (s *stream) report(ctx context.Context) error {
	if s.received >= s.durableAt {
		s.confirmed = s.toConfirm
	}
	// A zero flush position would be replaced by the write position, which is not stored yet.
	return pglogrepl.SendStandbyStatusUpdate(ctx, s.conn, pglogrepl.StandbyStatusUpdate{
		WALWritePosition: max(s.confirmed, 1), WALFlushPosition: max(s.confirmed, 1),
	})
}
