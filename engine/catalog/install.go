// Package catalog owns what Freshet keeps in Postgres about stream tables: its schemas, the DDL functions,
// the leader's term, and each node's directory of names.
package catalog

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5"
)

// format is the version of the tables that this release reads and writes.
const format = 1

// installLock serialises installation. The other advisory locks follow it; see lock_class.
const installLock = 1179800392

var (
	//go:embed tables.sql
	tables string
	//go:embed sql
	functions embed.FS
)

// ErrNotInstalled means that a database does not have the whole of Freshet's schemas.
var ErrNotInstalled = errors.New("the database does not have Freshet's schemas")

// Presence says how much of Freshet's schemas a database has.
type Presence int

// A database is Partial while a dump is being restored into it.
const (
	Absent Presence = iota
	Partial
	Whole
)

// Inspect looks for Freshet's schemas in a session's database.
func Inspect(ctx context.Context, conn *pgx.Conn) (presence Presence, err error) {
	err = conn.QueryRow(ctx, `SELECT (SELECT count(*) FROM pg_namespace WHERE nspname = 'freshet_private')
		+ (SELECT count(*) FROM pg_policy JOIN pg_class c ON c.oid = polrelid
		   WHERE polname = 'whole' AND relnamespace = to_regnamespace('freshet_private'))`).Scan(&presence)
	return presence, err
}

// Code is this release's functions and views.
type Code struct{ text, digest string }

// Assemble gathers the code. Each of more holds the functions of another package in a folder named sql.
func Assemble(more ...fs.FS) (Code, error) {
	var text strings.Builder
	for _, files := range append([]fs.FS{functions}, more...) {
		paths, err := fs.Glob(files, "sql/*.sql")
		if err != nil {
			return Code{}, err
		}
		for _, path := range paths {
			content, err := fs.ReadFile(files, path)
			if err != nil {
				return Code{}, err
			}
			text.Write(content)
		}
	}
	return Code{text.String(), fmt.Sprintf("%x", sha256.Sum256([]byte(text.String())))}, nil
}

// Install creates the schemas if they are missing. Only the leader replaces the code, so nodes of two releases do not take turns at it.
func (c Code) Install(ctx context.Context, conn *pgx.Conn) error {
	if presence, err := Inspect(ctx, conn); err != nil || presence == Partial {
		return err
	} else if presence == Whole {
		_, err = c.isCurrent(ctx, conn)
		return err
	}
	// The timeout frees the lock if this node freezes.
	begin := fmt.Sprintf("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'; SELECT pg_advisory_xact_lock(%d, 0)", installLock)
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		if presence, err := Inspect(ctx, conn); err != nil || presence != Absent {
			return err
		}
		if _, err := tx.Exec(ctx, tables); err != nil {
			return err
		}
		return c.define(ctx, tx)
	})
}

// isCurrent reports whether a database has this code, and refuses one that a later release has written.
func (c Code) isCurrent(ctx context.Context, conn *pgx.Conn) (bool, error) {
	if presence, err := Inspect(ctx, conn); err != nil {
		return false, err
	} else if presence != Whole {
		return false, ErrNotInstalled
	}
	var storedFormat int
	var storedDigest string
	err := conn.QueryRow(ctx, "SELECT format, code_digest FROM freshet_private.installation").Scan(&storedFormat, &storedDigest)
	if err == nil && storedFormat > format {
		err = fmt.Errorf("the catalog has format %d and this release knows only %d: upgrade Freshet", storedFormat, format)
	}
	return storedDigest == c.digest, err
}

func (c Code) define(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, c.text); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "SELECT freshet_private.finish_install($1)", c.digest)
	return err
}
