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

// installLock serialises installation. The other advisory locks follow it; see lock_class.
const installLock = 1179800392

var (
	//go:embed formats
	formats embed.FS
	//go:embed sql
	functions embed.FS
)

// The reasons for which a release cannot work on a database.
var (
	ErrNotInstalled = errors.New("the database does not have Freshet's schemas")
	ErrNewerFormat  = errors.New("a later release has written the catalog")
)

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

// Code is this release's functions and views, and the steps that bring the tables to its format.
type Code struct {
	text, digest string
	// steps[n] turns format n into format n+1.
	steps []string
}

// Assemble gathers the code. Each of more holds the functions of another package in a folder named sql.
func Assemble(more ...fs.FS) (Code, error) {
	texts, textErr := readAll("sql/*.sql", append([]fs.FS{functions}, more...)...)
	steps, stepsErr := readAll("formats/*.sql", formats)
	text := strings.Join(texts, "")
	return Code{text, fmt.Sprintf("%x", sha256.Sum256([]byte(text))), steps}, errors.Join(textErr, stepsErr)
}

func readAll(pattern string, packages ...fs.FS) (texts []string, _ error) {
	for _, files := range packages {
		paths, err := fs.Glob(files, pattern)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			text, err := fs.ReadFile(files, path)
			if err != nil {
				return nil, err
			}
			texts = append(texts, string(text))
		}
	}
	return texts, nil
}

// Install creates the schemas if they are missing. Only the leader upgrades them, so nodes of two releases do not take turns at it.
func (c Code) Install(ctx context.Context, conn *pgx.Conn) error {
	if presence, err := Inspect(ctx, conn); err != nil || presence == Partial {
		return err
	} else if presence == Whole {
		_, _, err = c.compare(ctx, conn)
		return err
	}
	// The timeout frees the lock if this node freezes.
	begin := fmt.Sprintf("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'; SELECT pg_advisory_xact_lock(%d, 0)", installLock)
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		if presence, err := Inspect(ctx, conn); err != nil || presence != Absent {
			return err
		}
		return c.upgrade(ctx, tx, 0)
	})
}

// compare returns a database's format and whether it has this code, and refuses one that a later release has written.
func (c Code) compare(ctx context.Context, conn *pgx.Conn) (format int, current bool, err error) {
	if presence, err := Inspect(ctx, conn); err != nil {
		return 0, false, err
	} else if presence != Whole {
		return 0, false, ErrNotInstalled
	}
	var digest string
	err = conn.QueryRow(ctx, "SELECT format, code_digest FROM freshet_private.installation").Scan(&format, &digest)
	if err == nil && format > len(c.steps) {
		err = fmt.Errorf("%w: it has format %d and this release knows only %d; upgrade Freshet", ErrNewerFormat, format, len(c.steps))
	}
	return format, format == len(c.steps) && digest == c.digest, err
}

func (c Code) upgrade(ctx context.Context, tx pgx.Tx, format int) error {
	if _, err := tx.Exec(ctx, strings.Join(c.steps[format:], "")+c.text); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "SELECT freshet_private.finish_install($1, $2)", len(c.steps), c.digest)
	return err
}
