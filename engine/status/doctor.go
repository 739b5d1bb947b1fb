package status

import (
	"context"
	_ "embed"

	"github.com/jackc/pgx/v5"

	"freshet/engine/catalog"
)

var (
	//go:embed doctor.sql
	doctorSQL string
	//go:embed installed.sql
	installedSQL string
)

// Examine checks a session's server, role and database. Only a finding of severity "error" stops Freshet from working.
func Examine(ctx context.Context, conn *pgx.Conn) ([]Finding, error) {
	presence, err := catalog.Inspect(ctx, conn)
	if err != nil {
		return nil, err
	}
	rows, _ := conn.Query(ctx, doctorSQL)
	findings, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Finding])
	if err != nil || presence != catalog.Whole {
		return findings, err
	}
	rows, _ = conn.Query(ctx, installedSQL)
	more, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Finding])
	if catalog.HasCode(err, "42501") {
		return append(findings, Finding{Check: "schemas", Severity: "error", Detail: "another role installed Freshet in this database; use that one in --upstream"}), nil
	}
	return append(findings, more...), err
}
