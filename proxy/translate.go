package proxy

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"freshet/realtime"
	"freshet/rewrite"
)

// ownName names the statement and portal of our own queries, which must leave the client's unnamed ones alone.
const ownName = "freshet own"

// refusedSQL fails when it is parsed, which puts the session in the state that the client's error should.
const refusedSQL = `SELECT "statement refused by Freshet"`

// errAborted means that one of our own queries failed or was skipped, and the client has been sent the error.
var errAborted = errors.New("the server is skipping messages until Sync")

// translate returns the text to send for one statement in a message of some kind, and how to treat the answer.
func (s *session) translate(ctx context.Context, kind byte, sql []byte) ([]byte, request, error) {
	names := s.database.Names()
	survey := s.dialect().Survey(sql, names)
	var statement *rewrite.Statement
	var err error
	if survey.MayLoad {
		err = s.database.Install(ctx)
		s.database.ExpectChange("")
	}
	if err == nil && survey.NeedsRewrite() {
		statement, err = s.dialect().Rewrite(sql, names, func(name string) (*realtime.Table, error) { return s.resolve(kind, names, name) })
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return []byte(refusedSQL), request{refusal: refusal}, nil
	}
	if err != nil || statement == nil {
		return sql, request{collectLoads: survey.MayLoad}, err
	}
	if statement.Defines {
		clear(s.resolved)
	}
	if statement.NewName != "" {
		s.database.ExpectChange(statement.NewName)
	}
	return statement.SQL, request{statement: statement, collectLoads: survey.MayLoad}, nil
}

// survey looks through a client's text, and installs the schema if the text is about to use it.
func (s *session) survey(ctx context.Context, sql []byte, names Names) rewrite.Survey {
	survey := s.dialect().Survey(sql, names)
	if survey.NamesSchema {
		_ = s.database.Install(ctx) // Postgres will say that the schema is missing
	}
	return survey
}

// resolve asks the client's own session what a name means, since only it knows its search path, temporary
// tables and uncommitted DDL. An answer that depends on none of them is kept.
func (s *session) resolve(kind byte, names Names, name string) (*realtime.Table, error) {
	if s.sawError.Swap(false) || names != s.resolvedIn {
		clear(s.resolved)
		s.resolvedIn = names
	}
	if table := s.resolved[name]; table != nil {
		return table, nil
	}
	result := s.sendOwn(request{}, realtime.ResolveSQL, name)
	var err error
	if kind == 'Q' {
		_, err = s.syncQuietly() // a Query does not end the implicit transaction of the extended protocol
	} else {
		s.requests.send('H')
		err = s.await(result)
	}
	if err != nil {
		return nil, err
	}
	if result.failed.Load() {
		return nil, errAborted
	}
	table, unique := realtime.Resolved(result.rows)
	if unique && names.Settled() {
		s.resolved[name] = table
	}
	return table, nil
}

// sendOwn queues a query of ours in the extended protocol. execute says how to treat its result.
func (s *session) sendOwn(execute request, sql string, parameters ...string) *outcome {
	bind := &pgproto3.Bind{DestinationPortal: ownName, PreparedStatement: ownName}
	for _, parameter := range parameters {
		bind.Parameters = append(bind.Parameters, []byte(parameter))
	}
	closeStatement := &pgproto3.Close{ObjectType: 'S', Name: ownName}
	s.sendHidden('C', closeStatement) // an error may have left it behind
	s.sendHidden('P', &pgproto3.Parse{Name: ownName, Query: sql})
	s.sendHidden('B', bind)
	execute.kind, execute.hidden, execute.outcome = 'E', true, newOutcome()
	s.ledger.add(execute)
	s.requests.encode(&pgproto3.Execute{Portal: ownName})
	s.sendHidden('C', &pgproto3.Close{ObjectType: 'P', Name: ownName})
	s.sendHidden('C', closeStatement)
	return execute.outcome
}

func (s *session) sendHidden(kind byte, message pgproto3.Message) {
	s.ledger.add(request{kind: kind, hidden: true})
	s.requests.encode(message)
}

// runOwn runs a statement of ours to its end, and reports whether it succeeded.
func (s *session) runOwn(execute request, sql string) (bool, error) {
	result := s.sendOwn(execute, sql)
	synced, err := s.syncQuietly()
	return synced && !result.failed.Load(), err
}

// syncQuietly waits until the server is ready, without telling the client.
func (s *session) syncQuietly() (bool, error) {
	synced := newOutcome()
	s.ledger.add(request{kind: 'S', holdReady: true, outcome: synced})
	s.requests.send('S')
	err := s.await(synced)
	return !synced.failed.Load(), err
}

// sendReady has the server tell the client that it is ready.
func (s *session) sendReady() {
	s.ledger.add(request{kind: 'S'})
	s.requests.send('S')
}

func (s *session) noteReads(statement *rewrite.Statement) {
	if statement != nil {
		for _, table := range statement.Reads {
			s.database.NoteRead(table.OID)
		}
	}
}
