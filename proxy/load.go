package proxy

import (
	"fmt"

	"freshet/rewrite"
)

func (s *session) addLoad(cue string) {
	s.loadsMutex.Lock()
	defer s.loadsMutex.Unlock()
	s.loads = append(s.loads, cue)
}

func (s *session) hasLoads() bool {
	s.loadsMutex.Lock()
	defer s.loadsMutex.Unlock()
	return len(s.loads) > 0
}

func (s *session) takeLoads() (cues []string) {
	s.loadsMutex.Lock()
	defer s.loadsMutex.Unlock()
	cues, s.loads = s.loads, nil
	return cues
}

// awaitLoads holds the client until the tables that it has just committed are loaded, and removes a new
// table that cannot be. It waits in the client's own session, so cancel requests and timeouts apply.
// heldTag is the statement whose command tag is still owed, or nil.
func (s *session) awaitLoads(heldTag *rewrite.Statement) error {
	cues := s.takeLoads()
	if !s.isIdle() {
		return nil
	}
	for _, cue := range cues {
		var table uint32
		var created bool
		if _, err := fmt.Sscanf(cue, "%d, %t", &table, &created); err != nil {
			continue // not from our functions
		}
		loaded, err := s.runOwn(request{statement: heldTag}, fmt.Sprintf("CALL freshet_internal.await_load(%d)", table))
		if err == nil && !loaded && created {
			_, err = s.runOwn(request{}, fmt.Sprintf("CALL freshet_internal.abandon_load(%d)", table))
		}
		if err != nil || !loaded {
			return err
		}
	}
	return nil
}
