package proxy

import (
	"bytes"
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgproto3"
)

// prepared is a statement that the client has had parsed.
type prepared struct {
	// sql and types are the client's own, and names the view in which sql was last looked through.
	sql, types []byte
	names      Names
	treatment  request
	copies     bool
	// unkept is set in place of sql for a statement that reads tables and was too large to hold.
	unkept bool
	// A Parse that fails leaves the earlier statement of that name in place.
	parsed   *outcome
	previous *prepared
}

// plain stands for every unnamed statement that needs no care, at no allocation.
var plain = &prepared{}

func (s *session) lookUp(name []byte) *prepared {
	p := s.prepared[string(name)]
	for p != nil && p.parsed != nil && p.parsed.failed.Load() {
		p = p.previous
	}
	if p == nil {
		return plain
	}
	return p
}

func (s *session) parse(ctx context.Context, length int) error {
	body, err := s.requests.body(length)
	if err != nil {
		return err
	}
	name, rest := cutString(body)
	sql, types := cutString(rest)
	names := s.database.Names()
	survey := s.survey(ctx, sql, names)
	s.forgetDeallocated(sql)
	copies := s.firstToken(sql).Is("copy")
	if len(name) == 0 && !survey.NeedsCare() && !copies {
		delete(s.prepared, "")
		s.ledger.add(request{kind: 'P'})
		s.requests.send('P', body)
		return nil
	}

	p := &prepared{sql: bytes.Clone(sql), types: bytes.Clone(types), names: names, copies: copies}
	text := p.sql
	if survey.NeedsCare() {
		if text, p.treatment, err = s.translate(ctx, 'P', p.sql); err != nil {
			return ignoreAborted(err)
		}
	}
	s.sendParse(name, text, p, false)
	return nil
}

// ignoreAborted drops a message that the server would skip anyway.
func ignoreAborted(err error) error {
	if errors.Is(err, errAborted) {
		return nil
	}
	return err
}

func (s *session) remember(name []byte, p *prepared) {
	if len(name) > 0 {
		p.previous = s.lookUp(name)
	}
	s.prepared[string(name)] = p
}

func (s *session) sendParse(name, text []byte, p *prepared, hidden bool) {
	p.parsed = newOutcome()
	s.remember(name, p)
	r := p.treatment
	r.kind, r.hidden, r.outcome = 'P', hidden, p.parsed
	s.ledger.add(r)
	s.requests.send('P', name, nul, text, nul, p.types)
}

// reconsider parses a statement again if one of its tables has become a stream table since.
func (s *session) reconsider(ctx context.Context, name []byte, p *prepared) (*prepared, error) {
	names := s.database.Names()
	if p == plain || p.names == names {
		return p, nil
	} else if p.unkept {
		s.sendOwn(request{}, unkeptSQL)
		return p, nil
	}
	if survey := s.dialect().Survey(p.sql, names); !survey.Suspect || survey.StreamDDL {
		p.names = names
		return p, nil
	}
	text, treatment, err := s.translate(ctx, 'P', p.sql)
	if err != nil {
		return p, ignoreAborted(err)
	}
	if names.Settled() {
		p.names = names
	}
	if treatment.refusal == nil && readCount(treatment) <= readCount(p.treatment) {
		return p, nil
	}
	// Describe fails if the result's columns have changed, as the client expects of a prepared statement.
	s.sendHidden('D', &pgproto3.Describe{ObjectType: 'S', Name: string(name)})
	s.sendHidden('C', &pgproto3.Close{ObjectType: 'S', Name: string(name)})
	fresh := *p
	fresh.treatment, p.names = treatment, nil
	s.sendParse(name, text, &fresh, true)
	return &fresh, nil
}

func readCount(r request) int {
	if r.statement == nil {
		return 0
	}
	return len(r.statement.Reads)
}

func (s *session) bind(ctx context.Context, length int) error {
	start, err := s.requests.in.Peek(min(length, bufferBytes))
	if err != nil {
		return err
	}
	portal, rest := cutString(start)
	name, _ := cutString(rest)
	p, err := s.reconsider(ctx, name, s.lookUp(name))
	if err != nil {
		return err
	}
	if p.treatment.statement != nil || p.treatment.collectLoads || p.treatment.disturbs || p.copies {
		s.portals[string(portal)] = p
	} else if len(s.portals) > 0 {
		delete(s.portals, string(portal))
	}
	s.bound = true
	s.ledger.add(request{kind: 'B', statement: p.treatment.statement})
	return s.requests.forward('B', length)
}

func (s *session) execute(length int) error {
	body, err := s.requests.body(length)
	if err != nil {
		return err
	}
	portal, _ := cutString(body)
	p := s.portals[string(portal)]
	if p == nil {
		p = plain
	}
	r := p.treatment
	r.kind, r.refusal = 'E', nil
	if p.copies {
		r.outcome = newOutcome()
	}
	if r.collectLoads {
		s.mayLoad = true
		s.database.ExpectChange()
	}
	s.noteReads(r.statement)
	s.ledger.add(r)
	s.requests.send('E', body)
	if r.disturbs {
		s.database.ExpectChange()
		s.sendOwn(request{}, followDDL)
	}
	if !p.copies {
		return nil
	}
	s.requests.send('H')
	return s.await(r.outcome)
}

func (s *session) close(length int) error {
	body, err := s.requests.body(length)
	if err != nil {
		return err
	}
	if target, _ := cutString(body); len(target) > 0 && target[0] == 'S' {
		delete(s.prepared, string(target[1:]))
	} else if len(target) > 0 {
		delete(s.portals, string(target[1:]))
	}
	s.ledger.add(request{kind: 'C'})
	s.requests.send('C', body)
	return nil
}

func (s *session) sync(length int) error {
	if _, err := s.requests.body(length); err != nil {
		return err
	}
	s.bound = false
	var err error
	if s.mayLoad {
		s.mayLoad = false
		if _, err = s.syncQuietly(); err == nil {
			_, err = s.awaitLoads(nil)
		}
	}
	s.ledger.add(request{kind: 'S'})
	s.requests.send('S')
	return err
}

// forgetDeallocated follows DEALLOCATE and DISCARD ALL, which end statements that Parse made.
func (s *session) forgetDeallocated(sql []byte) {
	scanner := s.dialect().Scan(sql)
	verb := scanner.Next()
	if !verb.IsAny("deallocate", "discard") {
		return
	}
	target := scanner.Next()
	if target.Is("prepare") {
		target = scanner.Next()
	}
	if target.Is("all") {
		clear(s.prepared)
	} else if verb.Is("deallocate") {
		delete(s.prepared, target.Name())
	}
}
