package proxy

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet/realtime"
	"freshet/rewrite"
)

// refusedSQL fails when it is parsed, which puts the session in the state that the client's error should.
const refusedSQL = `SELECT "statement refused by Freshet"`

// followDDL runs in the transaction of plain DDL that may concern stream tables. That DDL may have dropped our schemas.
const followDDL = `DO $$ BEGIN PERFORM freshet_internal.follow_ddl();
EXCEPTION WHEN invalid_schema_name OR undefined_function OR undefined_table THEN NULL; END $$`

// errAborted means that one of our own queries failed or was skipped, and the client has been sent the error.
var errAborted = errors.New("the server is skipping messages until Sync")

// A session remembers this many rewritten statements of up to this size, since clients repeat themselves.
const (
	maxRemembered      = 64
	maxRememberedBytes = 4 << 10
)

// memory holds what a session has worked out that depends on nothing but the database's names.
type memory struct {
	names      Names
	dialect    rewrite.Dialect
	tables     map[string]*realtime.Table
	statements map[string]*rewrite.Statement
}

func (s *session) recall() *memory {
	if names := s.database.Names(); s.sawError.Swap(false) || names != s.memory.names || s.dialect() != s.memory.dialect {
		s.memory = memory{names, s.dialect(), map[string]*realtime.Table{}, map[string]*rewrite.Statement{}}
	}
	return &s.memory
}

// translate returns the text to send for one statement in a message of some kind, and how to treat the answer.
func (s *session) translate(ctx context.Context, kind byte, sql []byte) ([]byte, request, error) {
	known := s.recall()
	if statement := known.statements[string(sql)]; statement != nil {
		return statement.SQL, request{statement: statement}, nil
	}
	survey := known.dialect.Survey(sql, known.names)
	var statement *rewrite.Statement
	var err error
	if survey.MayLoad || survey.StreamDDL {
		err = s.database.Install(ctx)
	}
	if survey.MayLoad {
		s.database.ExpectChange()
	}
	treatment := request{collectLoads: survey.MayLoad, disturbs: survey.Disturbs && s.database.Installed()}
	lasting := !survey.MayLoad && !survey.Disturbs && len(sql) <= maxRememberedBytes
	if err == nil && survey.NeedsRewrite() {
		statement, err = known.dialect.Rewrite(sql, known.names, func(name string) (*realtime.Table, error) {
			table, err := s.resolve(kind, known, name, nil)
			lasting = lasting && known.tables[name] != nil
			return table, err
		})
	}
	if unparsed, ok := errors.AsType[*rewrite.Unparsed](err); ok && !unparsed.Escaped {
		statement, err = nil, s.refuseIfItReads(kind, known, unparsed)
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return []byte(refusedSQL), request{refusal: refusal}, nil
	}
	if err != nil || statement == nil {
		return sql, treatment, err
	}
	if statement.Defines {
		s.memory = memory{}
	} else if lasting {
		if len(known.statements) == maxRemembered {
			clear(known.statements)
		}
		known.statements[string(sql)] = statement
	}
	treatment.statement = statement
	return statement.SQL, treatment, nil
}

func (s *session) refuseIfItReads(kind byte, known *memory, unparsed *rewrite.Unparsed) error {
	for _, name := range unparsed.Suspects {
		if table, err := s.resolve(kind, known, name, unparsed.PgError); err != nil {
			return err
		} else if table != nil {
			return unparsed
		}
	}
	return nil
}

// survey looks through a client's text, and installs the schema if the text is about to use it.
func (s *session) survey(ctx context.Context, sql []byte, names Names) rewrite.Survey {
	survey := s.dialect().Survey(sql, names)
	survey.Disturbs = survey.Disturbs && s.database.Installed()
	if survey.NamesSchema {
		_ = s.database.Install(ctx) // Postgres will say that the schema is missing
		s.database.NoteRead(0)
	}
	return survey
}

// resolve asks the client's own session what a name means, since only it knows its search path, temporary
// tables and uncommitted DDL. An answer that depends on none of them is kept. If asking fails, the client is
// sent refusal unless that is nil.
func (s *session) resolve(kind byte, known *memory, name string, refusal *pgconn.PgError) (*realtime.Table, error) {
	if table := known.tables[name]; table != nil {
		return table, nil
	}
	result := s.sendOwn(request{refusal: refusal}, realtime.ResolveSQL, name)
	var err error
	if kind != 'Q' {
		s.requests.send('H')
		err = s.await(result)
	}
	// Our Execute opens an implicit transaction that a later Query would not end. A Sync is safe unless the client has a part in it.
	if kind == 'Q' || err == nil && !s.bound && !result.failed.Load() {
		_, err = s.syncQuietly()
	}
	if err != nil {
		return nil, err
	}
	if result.failed.Load() {
		return nil, errAborted
	}
	table, unique := realtime.Resolved(result.rows)
	if unique && known.names.Settled() {
		known.tables[name] = table
	}
	return table, nil
}

func (s *session) noteReads(statement *rewrite.Statement) {
	if statement != nil {
		if statement.Tag != "" {
			s.database.NoteRead(0)
			s.reportProgress(statement)
		}
		for _, table := range statement.Reads {
			s.database.NoteRead(table.OID)
		}
	}
}
