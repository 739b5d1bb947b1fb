package proxy

import (
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"freshet/rewrite"
)

const (
	firstProgress    = 2 * time.Second
	progressInterval = 5 * time.Second
)

// reportProgress tells the client now and then that a stream DDL statement is still running, which the statement
// cannot do itself while its query runs.
func (s *session) reportProgress(statement *rewrite.Statement) {
	started, run := time.Now(), &statement
	s.running.Store(run)
	var report func()
	report = func() {
		s.speaking.Lock()
		defer s.speaking.Unlock()
		if s.running.Load() != run {
			return
		}
		notice, _ := (&pgproto3.NoticeResponse{
			Severity: "NOTICE", SeverityUnlocalized: "NOTICE", Code: "00000",
			Message: fmt.Sprintf("%s is still running (%.0f s)", statement.Tag, time.Since(started).Seconds()),
		}).Encode(nil) // fails only for a huge message
		if _, err := s.client.Write(notice); err == nil {
			time.AfterFunc(progressInterval, report)
		}
	}
	time.AfterFunc(firstProgress, report)
}

// endProgress stops that at the statement's last reply, or at an error that has the server skip it.
func (s *session) endProgress(r *request, reply byte) {
	if run := s.running.Load(); run != nil && (reply == 'E' || *run == r.statement && (reply == 'C' || reply == 'Z')) {
		s.running.CompareAndSwap(run, nil)
	}
}

// awaitReply lets others speak while the client has had whole messages and the server is silent.
func (s *session) awaitReply() error {
	if s.replies.in.Buffered() > 0 {
		return nil
	} else if err := s.replies.out.Flush(); err != nil {
		return err
	}
	s.speaking.Unlock()
	defer s.speaking.Lock()
	_, err := s.replies.in.Peek(1)
	return err
}
