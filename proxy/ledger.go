package proxy

import (
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet/rewrite"
)

// request is a message that the server has yet to answer, and what to do with the answer.
type request struct {
	kind byte
	// statement is set if the text was rewritten.
	statement *rewrite.Statement
	// refusal replaces the error that we provoked in order to fail the transaction as Postgres would.
	refusal *pgconn.PgError
	// offset is the number of characters before the statement in the client's text.
	offset int32
	// hidden marks our own messages, of whose answers the client sees only errors and notices.
	// With quotesClient, the positions in them refer to the client's text.
	hidden, quotesClient bool
	// holdReady keeps ReadyForQuery back, and holdTag the command tag. heldTag is one to send before the answer.
	holdReady, holdTag bool
	heldTag            []byte
	// collectLoads takes the cues to await a load, in place of the client.
	collectLoads bool
	// disturbs marks plain DDL that followDDL must come after.
	disturbs bool
	// convertsBlock marks a client's BEGIN inside a block of ours, and endsOwnBlock its COMMIT or ROLLBACK.
	convertsBlock, endsOwnBlock bool
	outcome                     *outcome
}

// outcome lets the sender learn how a request ended. The other fields are safe to read after done is closed.
type outcome struct {
	done   chan struct{}
	copyIn chan struct{}
	failed atomic.Bool
	rows   [][]string
	tag    []byte
}

func newOutcome() *outcome {
	return &outcome{done: make(chan struct{}), copyIn: make(chan struct{}, 1)}
}

func (r *request) finish(failed bool) {
	if r.outcome != nil {
		if failed {
			r.outcome.failed.Store(true)
		}
		close(r.outcome.done)
	}
}

// endsWithReady reports whether the answer runs to a ReadyForQuery even after an error.
func (r *request) endsWithReady() bool { return r.kind == 'Q' || r.kind == 'S' || r.kind == 'F' }

// ledger matches the server's answers to requests.
type ledger struct {
	mutex sync.Mutex
	queue []request
	head  int
	// skipping is set while the server ignores everything up to a Sync that has not been sent yet.
	skipping bool
	// answering is set from when a request is taken until its answer is complete, and synced if the last one added ends with ReadyForQuery.
	answering atomic.Bool
	synced    bool
}

// isSettled reports whether the server has said that it is ready, and has been sent nothing since.
func (l *ledger) isSettled() bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.synced && l.head == len(l.queue) && !l.answering.Load()
}

func (l *ledger) add(r request) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.skipping && r.kind != 'S' {
		r.finish(true)
		return
	}
	l.skipping, l.synced = false, r.endsWithReady()
	if l.head > 0 && len(l.queue) == cap(l.queue) {
		l.queue, l.head = l.queue[:copy(l.queue, l.queue[l.head:])], 0
	}
	l.queue = append(l.queue, r)
}

// take removes the oldest request. It returns the zero request if there is none.
func (l *ledger) take() request {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.answering.Store(l.head < len(l.queue))
	return l.shift()
}

func (l *ledger) shift() (oldest request) {
	if l.head < len(l.queue) {
		oldest, l.queue[l.head] = l.queue[l.head], request{}
		l.head++
	}
	return oldest
}

// skipToSync fails the requests that the server ignores after an error in the extended protocol.
func (l *ledger) skipToSync() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for l.head < len(l.queue) && l.queue[l.head].kind != 'S' {
		skipped := l.shift()
		skipped.finish(true)
	}
	l.skipping = l.head == len(l.queue)
}
