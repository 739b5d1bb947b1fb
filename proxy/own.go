package proxy

import "github.com/jackc/pgx/v5/pgproto3"

// ownName names the statement and portal of our own queries, which must leave the client's unnamed ones alone.
const ownName = "freshet own"

// sendOwn queues a query of ours in the extended protocol. execute says how to treat its result.
func (s *session) sendOwn(execute request, sql string, parameters ...string) *outcome {
	bind := &pgproto3.Bind{DestinationPortal: ownName, PreparedStatement: ownName}
	for _, parameter := range parameters {
		bind.Parameters = append(bind.Parameters, []byte(parameter))
	}
	closeStatement := &pgproto3.Close{ObjectType: 'S', Name: ownName}
	s.sendHidden('C', closeStatement) // an error may have left it behind
	s.ledger.add(request{kind: 'P', hidden: true, refusal: execute.refusal})
	s.requests.encode(&pgproto3.Parse{Name: ownName, Query: sql})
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
