// Package catalog owns what Freshet keeps in Postgres about stream tables: its schemas, the DDL functions,
// the leader's term, and each node's directory of names.
package catalog

import (
	"context"
	"crypto/sha256"
	"embed"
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

// Querier is a connection, a pool or a transaction.
type Querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// IsInstalled reports whether a database has Freshet's schemas.
func IsInstalled(ctx context.Context, db Querier) (installed bool, err error) {
	err = db.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'freshet_private')").Scan(&installed)
	return installed, err
}

// Install creates the schemas if they are missing, and brings their functions to this release's.
// Each of more holds the functions of another package in a folder named sql.
func Install(ctx context.Context, conn *pgx.Conn, more ...fs.FS) error {
	code, err := concatenate(append([]fs.FS{functions}, more...))
	if err != nil {
		return err
	}
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(code)))
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1, 0)", installLock); err != nil {
			return err
		}
		installed, err := IsInstalled(ctx, tx)
		if err == nil && !installed {
			_, err = tx.Exec(ctx, tables)
		}
		if err != nil {
			return err
		}
		var storedFormat int
		var storedDigest string
		if err := tx.QueryRow(ctx, "SELECT format, code_digest FROM freshet_private.installation").Scan(&storedFormat, &storedDigest); err != nil {
			return err
		}
		if storedFormat > format {
			return fmt.Errorf("the catalog has format %d and this release knows only %d: upgrade Freshet", storedFormat, format)
		}
		if storedDigest == digest {
			return nil
		}
		if _, err := tx.Exec(ctx, code); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, "SELECT freshet_private.finish_install($1)", digest)
		return err
	})
}

func concatenate(packages []fs.FS) (string, error) {
	var code strings.Builder
	for _, files := range packages {
		paths, err := fs.Glob(files, "sql/*.sql")
		if err != nil {
			return "", err
		}
		for _, path := range paths {
			text, err := fs.ReadFile(files, path)
			if err != nil {
				return "", err
			}
			code.Write(text)
		}
	}
	return code.String(), nil
}
