package catalog

import (
	"errors"
	"io"
	"net"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

// HasCode reports whether an error is Postgres's and has one of some SQLSTATEs.
func HasCode(err error, codes ...string) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, failure.Code)
}

// IsDeposed reports whether an error means that another leader has taken over.
func IsDeposed(err error) bool { return HasCode(err, "FR002") }

// IsTaken reports whether a claim failed because another cluster holds the database.
func IsTaken(err error) bool { return HasCode(err, "FR005") }

// IsGone reports whether the database, or our schema in it, no longer exists.
func IsGone(err error) bool { return HasCode(err, "3D000", "3F000") }

// IsBarred reports whether the service role may not connect to a database, and so has installed nothing there.
func IsBarred(err error) bool { return HasCode(err, "42501", "3D000", "28000") }

// IsTransient reports whether work failed through no fault of its own: a lock that timed out, a deadlock,
// a concurrent change, a cancellation by DDL, or a session that ended or could not begin.
func IsTransient(err error) bool {
	_, refused := errors.AsType[*pgconn.ConnectError](err)
	_, broken := errors.AsType[net.Error](err)
	return refused || broken || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed) ||
		HasCode(err, "55P03", "40P01", "40001", "57014", "57P01", "57P02", "FR006")
}
